"""XGBoost's `Booster`, which wraps a gpuboost estimator and any fit that is in progress."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.backends.choice import run_or_restart
from gpuboost.data.tables.names import check_column_count
from gpuboost.data.tables.placement import is_on_gpu, on_host
from gpuboost.files import FilePath, replace_file
from gpuboost.xgboost import objectives, saving
from gpuboost.xgboost.evaluating import Scored, measure_table, offset_margins, score_table
from gpuboost.xgboost.matrix import BorrowedMatrix, DMatrix, check_labelled, check_matrix
from gpuboost.xgboost.metrics import call_custom_metric, list_metric_names
from gpuboost.xgboost.parameters import read_device, read_n_jobs, read_params, refuse
from gpuboost.xgboost.running import Job, Run
from gpuboost.xgboost.starts import choose_start, predict_untrained
from gpuboost.xgboost.tables import rename_columns

_NOT_PICKLED = ("_model", "_run", "_scored", "_last_part")
_IMPORTANCES = {"weight": "count", "gain": "gain", "cover": "cover", "total_gain": "gain", "total_cover": "cover"}


class Booster:
    """A model. `train` returns one, `Booster(model_file=...)` opens one, and `update` adds a round to one.

    Parameters
    ----------
    params : dict, optional
        XGBoost's parameters.
    cache : list of DMatrix, optional
        The booster takes the names and types of its columns from the first of these.
    model_file : path, bytearray or Booster, optional
        What `save_model` or `save_raw` wrote, or a booster to copy.

    Attributes
    ----------
    model : the gpuboost estimator inside, with all its own methods.
    best_iteration, best_score : the best round and its metric, after early stopping.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.train({}, xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50), 3).get_score()
    {'f0': 3.0}
    """

    def __init__(self, params: Any = None, cache: Any = None, model_file: Any = None) -> None:
        self.params: dict[str, Any] = {"eval_metric": [], "objective": "reg:squarederror"}
        self.feature_names: list[str] | None = None
        self.feature_types: Any = None
        self._attributes: dict[str, str] = {}
        self._has_seen_table = False
        self._has_measured = False  # as in XGBoost, the default metric then stays when another is added
        self._model: Any = None  # it lacks the latest rounds of `_run` until `model` is read
        self._run: Run | None = None
        self._scored = WeakKeyDictionary[DMatrix, Scored]()  # tables that were scored during that run
        source = model_file.get_booster() if hasattr(model_file, "get_booster") else model_file
        if isinstance(source, Booster):
            self.__setstate__(source.__getstate__())
        elif source is not None:
            self.load_model(source)
        self.set_param(params)
        for table in list(cache or ())[:1]:
            self._take_columns(table)

    @property
    def model(self) -> Any:
        """The gpuboost estimator with all finished rounds, or None. During a fit it is built only when it is read."""
        if self._run is not None and self._run.stepper.n_rounds > getattr(self._model, "n_estimators_", 0):
            self._model = self._run.make_model()
        return self._model

    @model.setter
    def model(self, model: Any) -> None:
        self.reset()
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name in ("best_iteration", "best_score"):
            if (value := self.attr(name)) is None:
                raise AttributeError(f"`{name}` is only defined when early stopping is used.")
            return int(value) if name == "best_iteration" else float(value)
        raise AttributeError(f"gpuboost.xgboost does not support Booster.{name}.")

    def _require_model(self) -> Any:
        if self.model is None:
            raise ValueError("This Booster has no trees. Train it for at least one round, or call load_model.")
        return self.model

    def set_param(self, params: Any, value: Any = None) -> None:
        """Set parameters for the next rounds. `base_score`, `device` and `nthread` apply at once. Metrics are added."""
        given = read_params({params: value} if isinstance(params, str) else params)
        if "eval_metric" in given:
            earlier = list_metric_names(self.params) if self._has_measured else self.params["eval_metric"]
            given["eval_metric"] = earlier + given["eval_metric"]
        if "base_score" in given and self.model is not None:
            self._move_start(choose_start(self.params | given, self.model._fitted.objective, None))
        self.params = self.params | given
        for name, read in {"device": read_device, "n_jobs": read_n_jobs}.items():
            if name in given and self.model is not None:
                self._model = copy.copy(self.model).set_params(**{name: read(given)})

    def _move_start(self, start: np.ndarray) -> None:
        fitted = self.model._fitted
        if not np.array_equal(start, fitted.model.base_scores):  # setting the model ends the run
            model, objective = (replace(each, base_scores=start) for each in (fitted.model, fitted.objective))
            self.model = copy.copy(self.model)._adopt(fitted._replace(model=model, objective=objective))

    def update(self, dtrain: DMatrix, iteration: int, fobj: Callable[..., Any] | None = None) -> None:
        """Add one round. `fobj` maps `(raw_scores, dtrain)` to `(gradient, hessian)`, and `iteration` is not used.

        The binned table stays on its device for the next call, until `reset` is called or the booster is dropped.
        """
        if fobj is None:
            check_labelled(dtrain)
        self._take_columns(dtrain)
        self._add_round(Job(dtrain, fobj))

    def boost(self, dtrain: DMatrix, iteration: int, grad: Any = None, hess: Any = None, fobj: Any = None) -> None:
        """Add one round that follows these gradients and hessians, or those that `fobj` returns. It needs no labels."""
        if [each is None for each in (grad, hess)] != [fobj is not None] * 2:
            raise ValueError("boost needs either both grad and hess, or fobj.")
        self.update(dtrain, iteration, fobj or (lambda scores, table: (grad, hess)))

    def reset(self) -> "Booster":
        """Free the binned tables and the device's memory that training holds. The model stays as it is."""
        self._finish_run(None)
        return self

    def _take_columns(self, table: DMatrix) -> None:
        """Take the table's feature names and types if the booster has none, and refuse names that differ."""
        check_matrix(table)
        if None not in (names := table.feature_names, self.feature_names) and names != self.feature_names:
            raise ValueError(f"feature_names mismatch: {self.feature_names} {names}")
        self.feature_names = self.feature_names or names
        self.feature_types = self.feature_types or table.feature_types
        self._has_seen_table = True

    def _add_round(self, job: Job) -> dict[tuple[str, str], float]:
        """Add one round, and return the values of the job's metrics."""
        values = self._advance(job, lambda run: run.step(job))
        self._has_measured |= job.n_rounds is not None  # XGBoost's `train` and `cv` measure even with no `evals`
        if job.custom_metric and self._run is not None:
            objective, their_name = self._run.objective, self.params["objective"]
            for (table, title), followed in zip(job.evals, self._run.stepper.read_scores(), strict=True):
                # A fit drops rows of weight zero, so a table that has any is scored by the model.
                scores = followed if followed.shape[1] == table.num_row() else self._score(table, table.data).T
                pairs = call_custom_metric(job.custom_metric, table, scores, objective, their_name, bool(job.obj))
                values |= {(title, name): float(value) for name, value in pairs}
        return values

    def _advance(self, job: Job, action: Callable[[Run], Any]) -> Any:
        """Call `action` on a run that suits the job. If the run so far does not, a new one continues its model.

        An error ends the run, and keeps its finished rounds. If the GPU is full and the device is "auto", the CPU
        continues from those.
        """

        def work() -> Any:
            try:
                if self._run is None or not self._run.try_to_follow(job, self.params):
                    self._run = Run(job, self.params, self.reset().model)
                return action(self._run)
            except BaseException as error:
                self._finish_run(error)
                raise

        return run_or_restart(read_device(self.params), work)

    def _finish_run(self, error: BaseException | None) -> None:
        """Build the model of the finished rounds, and end the run even if that fails."""
        try:
            self._model = self.model
        finally:
            run, self._run = self._run, None
            self._scored.clear()
            if run is not None:
                run.stepper.close(error)

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """Return XGBoost's line of metrics for these pairs of a table and its name. `feval` is a custom metric."""
        model, objective = self._require_model(), self.params["objective"]
        built_in, custom = [], []
        for table, title in evals:
            check_labelled(table)
            scores = self._score(table, self._check_columns(table, validates=True)).T
            values = measure_table(model, self.params, table, scores)
            built_in += [f"{title}-{name}:{value:.17f}" for name, value in values.items()]
            if feval is not None:
                is_raw = output_margin and self._has_link
                pairs = call_custom_metric(feval, table, scores, model._fitted.objective, objective, is_raw)
                custom += [f"{title}-{name}:{value:f}" for name, value in pairs]
        self._has_measured = True
        return "\t".join([f"[{iteration}]", *built_in, *custom])

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Return XGBoost's line of metrics for one table."""
        return self.eval_set([(data, name)], iteration)

    @property
    def _has_link(self) -> bool:
        """Whether XGBoost's margins are gpuboost's raw scores. Under squared log error they are the predictions."""
        return self.params["objective"] != "reg:squaredlogerror"

    def _score(self, table: DMatrix, X: Any) -> np.ndarray:
        """Return the raw scores as [row][score]. During a run they are kept, and later calls add only the new trees."""
        scored = score_table(self.model, table, X, self._scored.get(table))
        if self._run is not None:
            self._scored[table] = scored
        return scored.scores

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **attributes: Any) -> None:
        """Store these attributes as text. A value of None removes its attribute."""
        merged = self._attributes | attributes
        self._attributes = {name: str(value) for name, value in merged.items() if value is not None}

    def num_boosted_rounds(self) -> int:
        return getattr(self._model, "n_estimators_", 0) if self._run is None else self._run.stepper.n_rounds

    def num_features(self) -> int:
        return self._require_model().n_features_in_

    def copy(self) -> "Booster":
        return Booster(model_file=self)

    def __getitem__(self, rounds: int | slice) -> "Booster":
        """Return a booster that has only these rounds."""
        chosen = range(self._require_model().n_estimators_)[rounds]
        chosen = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        if chosen.step != 1:
            refuse("a slice of rounds with a step")
        part = self.copy()
        part.model = self._take_rounds((chosen.start, chosen.stop if chosen else -1))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def _take_rounds(self, iteration_range: tuple[int, int]) -> Any:
        model = self._require_model()
        start, stop = int(iteration_range[0]), int(iteration_range[1]) or model.n_estimators_
        if not 0 <= start < stop <= model.n_estimators_:
            raise ValueError(f"iteration_range must lie within (0, {model.n_estimators_}), but is {iteration_range}.")
        if stop - start == model.n_estimators_:
            return model
        # The part is kept, as after early stopping every prediction asks for the same rounds.
        if vars(self).get("_last_part", (None,))[:3] != (model, start, stop):
            self._last_part = model, start, stop, copy.copy(model)._keep_rounds(start, stop)
        return self._last_part[3]

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Return float32 predictions, from all rounds unless `iteration_range` says otherwise.

        Before the first round, every row gets `base_score` or its own margin, as for a custom objective.
        """
        if not isinstance(data, DMatrix):
            raise TypeError(f"predict takes a DMatrix, not a {type(data).__name__}. inplace_predict takes any table.")
        if approx_contribs:
            refuse("approx_contribs=True")
        if training and getattr(self.model, "booster", None) == "dart":  # for any other booster it changes nothing
            refuse("training=True with dropout")
        if pred_leaf or pred_contribs or pred_interactions:
            if strict_shape:
                refuse("strict_shape with leaves or contributions")
            model, X = self._take_rounds(iteration_range), self._check_columns(data, validate_features)
            values = on_host(model.apply(X)) if pred_leaf else self._explain(model, data, X, pred_interactions)
            return values.astype(np.float32)
        is_raw, has_all_rounds = output_margin and self._has_link, not any(iteration_range)
        # A booster that has no trees and has seen no table was probably meant to be loaded, so it predicts no values.
        if self.model is None and has_all_rounds and (is_raw or self._has_seen_table):
            values = predict_untrained(self.params, data, is_raw)
        elif is_raw and has_all_rounds:
            values = self._score(data, self._check_columns(data, validate_features))
        else:
            kind = "margin" if output_margin else "value"
            return on_host(self._predict(data, iteration_range, kind, validate_features, strict_shape))
        return (values if strict_shape or values.shape[1] > 1 else values[:, 0]).astype(np.float32)

    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """Predict from a table that is not a `DMatrix`. `predict_type` is "value" or "margin"."""
        table = BorrowedMatrix(data, missing=missing, base_margin=base_margin)
        return self._predict(table, iteration_range, predict_type, validate_features, strict_shape)

    def _predict(self, table: DMatrix, rounds: tuple[int, int], kind: str, validates: bool, is_strict: bool) -> Any:
        model, X = self._take_rounds(rounds), self._check_columns(table, validates)
        if kind not in ("value", "margin"):
            raise ValueError(f'predict_type must be "value" or "margin", not {kind!r}.')
        margins = offset_margins(table, model._fitted.model.base_scores)
        if kind == "margin" and self._has_link:
            values = model.predict_raw(X, base_margin=margins)
        else:
            values = objectives.predict(self.params["objective"], model, X, margins)
        values = values.astype(np.float32) if is_on_gpu(values) else np.asarray(values, np.float32)
        return values.reshape(len(values), -1) if is_strict else values

    def _check_columns(self, table: DMatrix, validates: bool) -> Any:
        """Return the table to predict from. Columns go by position, but by name if a frame's validated names differ."""
        names, schema = table.feature_names, self.model._fitted.schema
        is_frame = hasattr(table.data, "columns")
        if validates and None not in (names, self.feature_names) and names != self.feature_names:
            if schema.names is None or not is_frame:
                raise ValueError(f"feature_names mismatch: {self.feature_names} {names}")
        elif is_frame:
            check_column_count(table.num_col(), schema)
            return rename_columns(table.data, schema.names or list(map(str, range(schema.n_columns))))
        return table.data

    def _explain(self, model: Any, table: DMatrix, X: Any, in_pairs: bool) -> np.ndarray:
        """Return SHAP values in XGBoost's layout: any classes before the columns, and the baseline as a last column."""
        values = on_host(model.shap_interaction_values(X) if in_pairs else model.shap_values(X))
        baselines = model.expected_value_ + offset_margins(table, model._fitted.model.base_scores)
        if np.ndim(model.expected_value_):
            values = np.moveaxis(values, -1, 1)
        n_axes = 1 + in_pairs
        values = np.pad(values, [(0, 0)] * (values.ndim - n_axes) + [(0, 1)] * n_axes)
        (values[..., -1] if in_pairs else values)[..., -1] = baselines
        return values

    def get_score(self, fmap: str = "", importance_type: str = "weight") -> dict[str, float]:
        """Return the "weight", "gain", "cover", "total_gain" or "total_cover" of each column that has a split."""
        model = self._require_model()
        if fmap:
            refuse("fmap", "Give the DMatrix its feature_names.")
        if importance_type not in _IMPORTANCES:
            raise ValueError(f"importance_type must be one of {', '.join(_IMPORTANCES)}, not {importance_type!r}.")
        if model.booster == "gblinear":
            refuse('importances with booster="gblinear"', "See model.coef_.")
        counts, totals = model.get_importance("count"), model.get_importance(_IMPORTANCES[importance_type])
        scores = totals / np.maximum(counts, 1) if importance_type in ("gain", "cover") else totals
        return {
            name: float(score) for name, score, count in zip(self._list_names(), scores, counts, strict=True) if count
        }

    def get_fscore(self, fmap: str = "") -> dict[str, float]:
        return self.get_score(fmap)

    def _list_names(self) -> list[str]:
        return list(self.feature_names or (f"f{position}" for position in range(self.num_features())))

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the model in XGBoost's "json" or "ubj" format, with gpuboost's own model file inside."""
        names = {"feature_names": self.feature_names, "feature_types": self.feature_types}
        state = {"params": self.params, "attributes": self._attributes, **names}
        return bytearray(saving.write(self._require_model(), state, raw_format))

    def save_model(self, fname: FilePath) -> None:
        """Write what `save_raw` returns to a file: JSON if the name ends in ".json", and otherwise UBJSON."""
        replace_file(fname, [self.save_raw("json" if os.fspath(fname).endswith(".json") else "ubj")])

    def load_model(self, fname: FilePath | bytearray) -> None:
        """Open what `save_model` or `save_raw` wrote. A model that XGBoost itself trained is refused."""
        self.model, state = saving.read(fname if isinstance(fname, bytes | bytearray) else Path(fname).read_bytes())
        self.params, self._attributes = Booster().params | state["params"], state["attributes"]
        self.feature_names, self.feature_types = state["feature_names"], state["feature_types"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED} | {"model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Booster.__init__(self)
        for name, value in state.items():
            setattr(self, name, self.params | value if name == "params" else value)
