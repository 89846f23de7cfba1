"""Reading the user's inputs into what a tree, a forest or AdaBoost is grown on: the outcome, and bins on a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.choice import list_devices
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts
from gpuboost.cart.config import TreeConfig
from gpuboost.cart.fitted import FittedCarts, join_leaf_numbers
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.binning.continuing import EarlierBins
from gpuboost.data.binning.unbinning import unbin
from gpuboost.data.dataset import Binning, bin_for_fit, read_training_labels
from gpuboost.data.labels import Inputs, Labels, find_class_factors, read_class_outputs, read_numbers
from gpuboost.data.schema import Schema
from gpuboost.data.tables.names import read_ordered_directions
from gpuboost.data.target_statistics import (
    MAX_RESPONSES,
    Bucketed,
    Categories,
    Responses,
    apply_buckets,
    categories_of,
    class_responses,
    learn_buckets,
    list_bucketed_columns,
)
from gpuboost.formulas.cart import impurity
from gpuboost.limits import MAX_BIN_SUMS
from gpuboost.trees.renumbering import widen_categories

_CRITERIA = {
    "gini": impurity.GINI,
    "entropy": impurity.ENTROPY,
    "log_loss": impurity.ENTROPY,
    "misclassification": impurity.MISCLASSIFICATION,
    "squared_error": impurity.VARIANCE,
    "friedman_mse": impurity.VARIANCE,
    "poisson": impurity.POISSON,
}
_MAX_TARGET = 1e100  # sums of weighted squares must stay finite
_AUTOMATIC_SUMS = 2**23  # the most bins times classes under max_bin=None, at 16 bytes each


class CartData(NamedTuple):
    config: TreeConfig
    table: BinnedTable
    labels: Labels
    devices: tuple[str, ...]  # the backend's, and any other GPUs that a forest may use
    backend: Backend
    bins: Bins
    cuts: list[FeatureCuts]
    categories: Categories
    out_of_fold_bins: Bins | None  # on the host, with buckets that were learned without each row's own target
    outcome: Outcome
    directions: np.ndarray | None  # [feature], under monotone constraints

    def spread(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Extend the values of the rows that took part to all rows of X. A row of weight zero gets `fill`."""
        if self.labels.kept_rows is None:
            return values
        spread = np.full((self.labels.n_given_rows, *values.shape[1:]), fill)
        spread[self.labels.kept_rows] = values
        return spread

    def make_leaf_finder(self, *, for_held_out_rows: bool) -> Callable[[Cart], np.ndarray]:
        """Return a function that finds each row's leaf. It works on the host, as one tree is not worth an upload."""
        bins = (self.out_of_fold_bins if for_held_out_rows else None) or self.backend.export_bins(self.bins)
        matrix, categories = unbin(bins, self.cuts), categories_of(self.cuts, bins.is_categorical)

        def find_leaves(cart: Cart) -> np.ndarray:
            predictor = join_leaf_numbers([cart], categories).predictor
            with open_backend("cpu", self.config.n_jobs) as host:
                return host.add_trees(matrix, predictor, range(1), None)[:, 0].astype(np.intp)

        return find_leaves

    def make_fitted(self, carts: Sequence[Cart], **more: Any) -> FittedCarts:
        """Return the fitted state of these trees. `more` gives further fields of `FittedCarts`."""
        device = self.table.choose_device(self.config.device)  # not the backend's, which may since have refused work
        shared = self.table.schema, self.labels.classes, self.outcome.value_starts, self.config.bin_limit
        return FittedCarts(carts, self.categories, *shared, self.config.seed, device, **more).clear_unused_columns()


def read_cart_data(
    config: TreeConfig, inputs: Inputs, clean_up: ExitStack, earlier: FittedCarts | None = None
) -> CartData:
    """Read y and the weights, and bin X: so as to continue any `earlier` fit. `clean_up` frees the device."""
    criterion = _CRITERIA[config.criterion]
    read_target = read_numbers if impurity.is_for_numbers(criterion) else read_class_outputs
    labels = read_training_labels(inputs, read_target, None if earlier is None else earlier.classes)
    if earlier is not None and labels.n_outputs != len(earlier.value_starts) - 1:
        raise ValueError("warm_start needs y to have as many columns as it had.")
    outcome = _make_outcome(criterion, labels, None if config.balances_each_sample else config.class_weight)
    n_values = int(outcome.value_starts[-1])
    max_bin = int(config.max_bin or min(config.bin_limit, max(_AUTOMATIC_SUMS // n_values, 256)))
    binning = Binning(max_bin, config.categorical_features, config.device, config.n_jobs)
    binning = binning._replace(monotone_constraints=config.monotonic_cst, monotone_argument="monotonic_cst")
    known = None
    if earlier is not None:
        known = EarlierBins(earlier.schema, earlier.cuts, used_categories=earlier.find_category_use().needed)
    table = bin_for_fit(inputs.X, labels.rows, binning, known, clean_up)
    if (n_bins := int(np.diff(table.bins.bin_offsets).max())) * n_values > MAX_BIN_SUMS:
        raise ValueError(
            f"A column's {n_bins:,} bins times y's {n_values:,} classes or outputs exceed the limit MAX_BIN_SUMS = "
            f"{MAX_BIN_SUMS:,}. Lower max_bin."
        )
    devices = list_devices(binning.device, table.choose_device(binning.device))
    backend = clean_up.enter_context(open_backend(devices[0], binning.n_jobs))
    bins = table.place(backend, labels.kept_rows)
    bucketed = Bucketed(bins, table.cuts, categories_of(table.cuts, bins.is_categorical))
    out_of_fold_bins = None
    crowded = [column for column, cuts in enumerate(table.cuts) if cuts.has_rare_categories]
    crowded = crowded if earlier is None else sorted({*crowded, *list_bucketed_columns(earlier.categories)})
    if crowded or config.ccp_alpha == "cv":
        labels = table.mark_duplicates(labels)
    if crowded:
        on_host = bucketed._replace(bins=backend.export_bins(bins))
        tables = None if earlier is None else widen_categories(earlier.categories, earlier.schema.width, table.schema)
        out_of_fold = _learn_buckets_on_host(on_host, crowded, outcome, labels, config.seed, tables)
        out_of_fold_bins = out_of_fold.bins
        # Trees grow on the buckets that prediction uses, so that a training row is predicted by its own leaf.
        bucketed = apply_buckets(backend, bucketed, out_of_fold.categories, are_ordered=False)
    directions = _read_monotone(config.monotonic_cst, table.schema, outcome, len(bucketed.cuts))
    return CartData(
        config,
        table,
        labels,
        devices,
        backend,
        bucketed.bins,
        bucketed.cuts,
        bucketed.categories,
        out_of_fold_bins,
        outcome,
        directions,
    )


def _read_monotone(monotonic_cst: Any, schema: Schema, outcome: Outcome, n_features: int) -> np.ndarray | None:
    """Return the direction of each feature under `monotonic_cst`, or None if no feature is constrained."""
    directions = read_ordered_directions(monotonic_cst, schema, "monotonic_cst")
    if not directions.any():
        return None
    if outcome.values.shape[1] > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs: leave monotonic_cst out.")
    if outcome.value_starts[-1] > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification: leave monotonic_cst out."
        )
    derived = [impurity.NO_SPLIT if directions[list(each.sources)].any() else 0 for each in schema.derived]
    return np.pad(np.array([*directions, *derived], np.int32), (0, n_features - schema.width))


def _make_outcome(criterion: int, labels: Labels, class_weight: Any) -> Outcome:
    values = labels.values.reshape(len(labels.values), -1)
    weights = np.ones(len(values)) if labels.weights is None else labels.weights
    if labels.classes is None:
        if (size := np.abs(values).max()) > _MAX_TARGET:
            raise ValueError(f"y must lie within ±{_MAX_TARGET:g}, but its size reaches {size:g}.")
        if criterion == impurity.POISSON and values.min() < 0:
            raise ValueError(f'criterion="poisson" needs y to be 0 or more, but it holds {values.min():g}.')
        if criterion == impurity.POISSON and not values.any(axis=0).all():
            raise ValueError('criterion="poisson" needs some y above 0, but all are 0.')
        return Outcome(criterion, values, weights, np.arange(labels.n_outputs + 1))
    by_output = class_weight if isinstance(class_weight, list) else [class_weight] * labels.n_outputs
    if len(by_output) != labels.n_outputs or (labels.n_outputs > 1 and isinstance(class_weight, Mapping)):
        raise ValueError(f"class_weight must be a list with a mapping for each of y's {labels.n_outputs} column(s).")
    for own, output in zip(by_output, labels.split_outputs(), strict=True):
        weights = weights if own is None else weights * find_class_factors(own, output)[output.values.astype(np.intp)]
    return Outcome(criterion, values, weights, np.cumsum([0, *map(len, labels.classes)]))


def _learn_buckets_on_host(
    table: Bucketed, columns: list[int], outcome: Outcome, labels: Labels, seed: int, earlier: Categories | None
) -> Bucketed:
    """Sort the categories of these columns, which are too many for a bin each, into buckets by their mean target."""
    values = list(outcome.values.T)
    if not impurity.is_for_numbers(outcome.criterion):
        values = list(chain(*map(class_responses, values, np.diff(outcome.value_starts).tolist())))
    responses = Responses(values[:MAX_RESPONSES], labels._replace(weights=outcome.weights))
    with open_backend("cpu", 1) as host:
        # Rare categories are pooled, or the bucket of an id would give away its row's target.
        return learn_buckets(
            host, table, columns, responses, are_ordered=False, seed=seed, earlier=earlier, pools_rare=True
        )
