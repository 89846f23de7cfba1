"""Which columns a booster replaces by target statistics, and of what."""

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts
from gpuboost.data.target_statistics import (
    MAX_RESPONSES,
    Grouped,
    Levels,
    Responses,
    apply_groups,
    class_responses,
    learn_groups,
    levels_of,
    list_grouped_columns,
)
from gpuboost.objectives.base import Objective, Target

_MAX_NATIVE_LEVELS = 32  # a native split orders the levels anew in each node, which overfits when there are many


class Statistics:
    """`training` is the table to grow on."""

    def __init__(
        self,
        backend: Backend,
        bins: Bins,
        cuts: list[FeatureCuts],
        posed: tuple[Objective, Target],
        are_wanted: bool,
        seed: int,
        earlier: Levels | None,
    ) -> None:
        self._backend, self.training = backend, Grouped(bins, cuts, levels_of(cuts, bins.is_categorical))
        self._plain, self.columns = self.training, [] if earlier is None else list_grouped_columns(earlier)
        if earlier is None and are_wanted:
            self.columns = [column for column in self._plain.levels if _has_many_levels(cuts[column])]
        if self.columns:
            self.training = learn_groups(
                backend,
                self._plain,
                self.columns,
                _respond(*posed),
                are_ordered=True,
                seed=seed,
                earlier=earlier,
            )

    def apply(self, bins: Bins) -> Bins:
        """To rows as prediction would."""
        if not self.columns:
            return bins
        return apply_groups(self._backend, self._plain._replace(bins=bins), self.training.levels, True).bins


def _has_many_levels(cuts: FeatureCuts) -> bool:
    return cuts.has_rare_levels or len(cuts.top_values) > _MAX_NATIVE_LEVELS


def _respond(objective: Objective, target: Target) -> Responses:
    if objective.n_classes:
        return Responses(class_responses(target.values, objective.n_classes), target.weights, target.row_partition)
    values, weights = np.atleast_2d(target.by_output)[:MAX_RESPONSES], target.weights
    if target.margins is not None:
        margins = np.ascontiguousarray(target.margins.T[: len(values)])
        if objective.has_log_link:
            with open_backend("cpu", 1) as host:
                exposures = host.exponentials(margins)
            values, weights = values / exposures, exposures[0] * (1.0 if weights is None else weights)
        else:
            values = values - margins
    return Responses(list(values), weights, target.row_partition)
