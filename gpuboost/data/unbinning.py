"""A matrix that stands in for a binned table: trees grown on the bins send its rows where they send the real ones."""

import numpy as np
from scipy.sparse import csc_array

from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Bins, FeatureCuts
from gpuboost.data.table import Matrix


def unbin(host_bins: Bins, cuts: list[FeatureCuts]) -> Matrix:
    """Each cell has the top value of its bin."""
    table, lists = make_cut_table(cuts), host_bins.lists
    if host_bins.is_sparse:
        values = table.top_values[np.repeat(table.bin_offsets[:-1], np.diff(lists.starts)) + lists.bins]
        return csc_array((values, lists.rows, lists.starts), shape=(host_bins.n_rows, len(cuts))).tocsr()
    matrix = np.empty((host_bins.n_rows, len(cuts)), order="F")
    for feature, column in enumerate(host_bins.columns):
        matrix[:, feature] = table.top_values[table.bin_offsets[feature] :][column]
    return matrix
