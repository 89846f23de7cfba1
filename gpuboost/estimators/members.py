"""An ensemble's trees as estimators of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from gpuboost.cart.fitted import FittedCarts
from gpuboost.estimators.decision_trees import BaseDecisionTree
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits


class Members(Sequence[BaseDecisionTree]):
    """A read-only sequence of fitted trees. Each is made when it is asked for, and shares the ensemble's nodes."""

    _has_own_seeds = False  # the default for a pickle of format 1, which lacks this attribute

    def __init__(self, template: BaseDecisionTree, fitted: FittedCarts) -> None:
        self._template = template
        self._has_own_seeds = True
        self._fitted = replace(
            fitted, attributes={}, votes_hard=False, estimator_weights=None, cuts=[], draws=None, kept_rows=None
        )

    def __len__(self) -> int:
        return len(self._fitted.carts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        member = clone(self._template)
        if self._has_own_seeds:
            member.random_state = random_bits(key_for(self._fitted.seed, Purpose.MEMBERS), range(len(self))[index]) >> 1
        return member._adopt(replace(self._fitted, carts=[self._fitted.carts[index]]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fitted": self._fitted.as_saved()}

    def __repr__(self) -> str:
        return f"<{len(self)} fitted {self._template!r}>"


class HasMembers:
    """A mixin that makes a fitted ensemble a sequence of its `estimators_`."""

    estimators_: Any

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Return True. Python would otherwise ask for the length, which raises before a fit."""
        return True
