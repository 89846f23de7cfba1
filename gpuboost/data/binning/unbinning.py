"""A matrix that stands in for a binned table: trees grown on the bins send its rows where they send the real ones."""

import numpy as np
from scipy.sparse import csc_array, csr_array

from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Bins, FeatureCuts
from gpuboost.data.tables.reading import Matrix


def unbin(host_bins: Bins, cuts: list[FeatureCuts]) -> Matrix:
    """Return a matrix in which each cell has the top value of its bin."""
    table = make_cut_table(cuts)
    lists = host_bins.lists
    if host_bins.is_sparse:
        firsts = table.bin_offsets[:-1]
        n_listed = np.diff(lists.starts)
        # An unlisted cell reads as 0, but in a bucketed column it stands for the commonest bucket.
        unlisted = np.nan_to_num(table.top_values[firsts + lists.zero_bins]) * host_bins.is_categorical
        values = table.top_values[np.repeat(firsts, n_listed) + lists.bins] - np.repeat(unlisted, n_listed)
        listed = csc_array((values, lists.rows, lists.starts), shape=(host_bins.n_rows, len(cuts))).tocsr()
        return listed + csr_array(np.ones((host_bins.n_rows, 1))) @ csr_array(unlisted[None])
    matrix = np.empty((host_bins.n_rows, len(cuts)), order="F")
    for feature, column in enumerate(host_bins.columns):
        matrix[:, feature] = table.top_values[table.bin_offsets[feature] :][column]
    return matrix
