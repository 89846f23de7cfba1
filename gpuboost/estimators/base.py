"""What every estimator made of gpuboost's trees shares."""

import copy
import functools
import inspect
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import sklearn
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from gpuboost.backends.choice import DeviceChoice, is_gpu_list, run_or_restart
from gpuboost.data.binning.new_values import warn_of_unseen_codes
from gpuboost.data.dataset import Dataset, names_numbers
from gpuboost.data.labels import Inputs
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import Matrix, read_table
from gpuboost.data.tables.unseen import is_sizeable
from gpuboost.data.targets import find_weight_reduction
from gpuboost.files import FilePath, replace_file
from gpuboost.io import container
from gpuboost.io.migrations import migrate
from gpuboost.limits import check_sizes
from gpuboost.parameters.conflicts import Call, check_conflicts, warn_of_idle
from gpuboost.parameters.peers import REPLACEMENTS, explain_unknown
from gpuboost.parameters.ranges import Parameter

Method = TypeVar("Method", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound=type)

SAVEABLE_KINDS: dict[str, Any] = {}

# The errors that reading a malformed model file or pickle can raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def saveable(kind: Kind) -> Kind:
    """Let a model file name this class."""
    SAVEABLE_KINDS[kind.__name__] = kind
    return kind


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return int(random_state)


def restarts_if_refused(fit: Method) -> Method:
    """Make a fit start again if its GPU is full or busy: on the CPU for "auto", or on the other GPUs of a list.

    The function's first argument is the estimator, which it must change only once it has succeeded.
    """

    @functools.wraps(fit)
    def fit_or_restart(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        work = functools.partial(fit, estimator, *arguments, **keywords)
        if not isinstance(estimator.random_state, np.random.RandomState | None):
            return run_or_restart(estimator.device, work)
        # The second attempt must draw the first one's seed, or the model would depend on the GPU's state.
        generator = check_random_state(estimator.random_state)
        rewind = functools.partial(generator.set_state, generator.get_state(legacy=False))
        return run_or_restart(estimator.device, work, rewind)

    return cast(Method, fit_or_restart)


def reads_one_fit(method: Method) -> Method:
    """Run the method on a shallow copy of the estimator, so that a new fit in the meantime cannot mix two models."""

    @functools.wraps(method)
    def call_on_copy(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return method(estimator.__copy__(), *arguments, **keywords)

    return cast(Method, call_on_copy)


def explains_unknown_keywords(method: Method) -> Method:
    """Make the method refuse an unknown keyword with an error that names the user's class and the keyword to use."""
    known = inspect.signature(method).parameters
    is_constructor = method.__name__ == "__init__"

    @functools.wraps(method)
    def check_and_call(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        for name in (name for name in keywords if name not in known):
            kind = type(estimator).__name__
            owner = kind if is_constructor else f"{kind}.{method.__name__}"
            own = REPLACEMENTS.get(name, name)
            if not is_constructor and own in vars(estimator):
                raise TypeError(f"{owner} got an unexpected keyword argument {name!r}. Give {own} to {kind}() instead.")
            raise TypeError(explain_unknown(owner, name, known))
        return method(estimator, *arguments, **keywords)

    return cast(Method, check_and_call)


def read_score_weights(sample_weight: Any) -> np.ndarray | None:
    """Return the weights on the host, scaled so that their sum stays finite."""
    if sample_weight is None:
        return None
    check_sizes("sample_weight", sample_weight)
    weights = np.asarray(on_host(sample_weight), np.float64)
    return weights * find_weight_reduction(weights.max(initial=0))


def score_labels(y: Any, predicted: Any, sample_weight: Any) -> float:
    check_sizes("y", y)
    return sklearn.metrics.accuracy_score(
        on_host(y), on_host(predicted), sample_weight=read_score_weights(sample_weight)
    )


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions."""
        warn_if_reordered(X=X, y=y, sample_weight=sample_weight)
        return sklearn.metrics.r2_score(
            on_host(y), on_host(self.predict(X)), sample_weight=read_score_weights(sample_weight)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@contextmanager
def naming_the_source(source: str) -> Iterator[None]:
    """Turn an error in reading a saved model into a ValueError that says which file or pickle is at fault."""
    try:
        yield
    except _DAMAGE as error:
        is_explained = isinstance(error, container.UnreadableModelError)
        raise ValueError(f"Cannot load {source}: {error if is_explained else f'it is corrupt ({error!r})'}.") from error


def load(path: FilePath) -> Any:
    """Open a file that a model's `save` wrote, in this or any earlier release. No code in it is run.

    Parameters
    ----------
    path : str or path
        A file that is cut short, corrupt, or of a newer format raises a `ValueError`.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.DecisionTreeRegressor().fit([[1], [2]], [10, 20]).save("tree.gpuboost")
    >>> gpuboost.load("tree.gpuboost").predict([[2]])
    array([20.])
    """
    with naming_the_source(repr(os.fspath(path))):
        return restore_model(*container.read(path))


def restore_model(version: int, state: dict[str, Any]) -> Any:
    migrate(version, state["parameters"], state["fitted"])
    return _build(state)._restore(state["fitted"])


def _build(state: dict[str, Any]) -> Any:
    parameters = dict(state["parameters"])
    if parameters.get("estimator") is not None:
        parameters["estimator"] = _build(parameters["estimator"])
    return SAVEABLE_KINDS[state["kind"]](**parameters)


def check_file(parts: list[Any]) -> bytes:
    """Join a model file's parts, and raise if `load` would refuse the result."""
    content = b"".join(parts)
    with naming_the_source("the file that this model would give, so it was not saved"):
        restore_model(*container.read_stream(io.BytesIO(content), len(content)))
    return content


def _is_fitted_attribute(name: str) -> bool:
    return name == "_fitted" or (name.endswith("_") and not name.startswith("_"))


class TreeModel(BaseEstimator):
    """An estimator that checks its parameters, holds one fit, reads tables as that fit did, and can be saved."""

    categorical_features: Any
    device: DeviceChoice
    n_jobs: int | None
    random_state: int | np.random.RandomState | None
    verbose: int
    _parameter_table: ClassVar[Mapping[str, Parameter]]
    _fitted: Any

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as attributes, given its `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _adopt(self, fitted: Any) -> Self:
        """Swap in the attributes of a new fit in one step, so that no other thread sees parts of two fits."""
        twin = self.__copy__()
        twin._take_on(fitted)
        self.__dict__ = twin.__dict__
        return self

    def _forget_fit(self) -> None:
        for name in list(filter(_is_fitted_attribute, vars(self))):
            del self.__dict__[name]  # not delattr, as a property may have the same name

    def _take_on(self, fitted: Any) -> None:
        """Set the attributes of a fit, after deleting those of any earlier fit."""
        self._forget_fit()
        self._fitted = fitted
        self.device_ = fitted.device
        self.n_features_in_ = fitted.schema.n_columns
        is_categorical = fitted.schema.is_categorical[: self.n_features_in_]
        self.is_categorical_ = is_categorical if is_categorical.any() else None
        if fitted.schema.names is not None:
            self.feature_names_in_ = np.array(fitted.schema.names, dtype=object)

    def _require_fit(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _read_matrix(self, X: Any) -> Matrix:
        schema = self._require_fit().schema
        if isinstance(X, Dataset):
            raise TypeError("X is a Dataset, which holds only bins. Predict from the table itself.")
        matrix = read_table(X, schema)
        if schema.coded_columns and is_sizeable(matrix.shape[0]):
            warn_of_unseen_codes(matrix, schema, self._list_known_categories())
        return matrix

    def _read_for_stages(self, X: Any) -> Matrix:
        """Read X, and copy it if it is sparse: its indices are checked once, but could be changed between stages."""
        matrix = self._read_matrix(X)
        return matrix.copy() if issparse(matrix) else matrix

    def _check_call(self, parameters: dict[str, Any], inputs: Inputs, warns: bool = True, **facts: Any) -> Call:
        """Refuse features that conflict, and return the call. With `warns`, warn of parameters that have no effect."""
        defaults = inspect.unwrap(self._find_saveable_kind().__init__).__kwdefaults__
        call = Call(parameters=parameters, defaults=defaults, **parameters, **inputs._asdict(), **facts)
        schemas = [call.earlier.schema] if call.earlier else []
        if isinstance(inputs.X, Dataset):
            call.dataset, call.has_dates = inputs.X, inputs.X._table.schema.derived
            schemas.append(inputs.X._table.schema)
        call.recodes = any(names_numbers(self.categorical_features, each) for each in schemas)
        check_conflicts(call)
        if warns:
            warn_of_idle(call)
        return call

    def _list_known_categories(self) -> dict[int, np.ndarray]:
        """Return the categories of each column for which the model has kept all of them."""
        raise NotImplementedError

    def _replace_schema(self, schema: Schema) -> None:
        raise NotImplementedError

    def _write_fit(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> Self:
        raise NotImplementedError

    def _find_saveable_kind(self) -> Any:
        return next(each for each in type(self).__mro__ if each in SAVEABLE_KINDS.values())

    def _write_recipe(self) -> dict[str, Any]:
        """Return the class and parameters for a model file. A user's subclass is written as its gpuboost base."""
        kind = self._find_saveable_kind()
        parameters = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = self._fitted.seed if self.__sklearn_is_fitted__() else None
        if is_gpu_list(self.device):  # a file names one device
            parameters["device"] = self.device[0]
        if isinstance(parameters.get("estimator"), TreeModel):
            parameters["estimator"] = parameters["estimator"]._write_recipe()
        return {"kind": kind.__name__, "parameters": parameters}

    @reads_one_fit
    def save(self, path: FilePath) -> None:
        """Write one file that `gpuboost.load` opens, in this and every later release, on any machine.

        If this fails, an existing file is left as it was. A parameter that is a function is saved only by name.
        """
        replace_file(path, [check_file(container.list_parts(self._write_state()))])

    def _write_state(self) -> dict[str, Any]:
        self._require_fit()
        return self._write_recipe() | {"fitted": self._write_fit()}

    @reads_one_fit
    def __getstate__(self) -> dict[str, Any]:
        unfitted = {name: value for name, value in vars(self).items() if not _is_fitted_attribute(name)}
        fitted = self._write_fit() if hasattr(self, "_fitted") else None
        # Keep any attribute that a subclass or the user has added, as restoring the fit will not set it.
        ours = vars(copy.copy(self)._adopt(self._fitted)) if fitted else {}
        others = {name: value for name, value in vars(self).items() if name not in unfitted and name not in ours}
        return {"version": container.VERSION, "attributes": unfitted | others, "fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that the pickling release did not have take their defaults.
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({each.name: each.default for each in parameters if each.default is not each.empty})
        with naming_the_source("this pickle"):
            migrate(state["version"], state["attributes"], state["fitted"])
            if state["fitted"] is not None:
                self._restore(state["fitted"])
            self.__dict__.update(state["attributes"])

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
