"""XGBoost's `Booster`, around one of gpuboost's."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.labels import check_margin_width
from gpuboost.data.tables.names import check_column_count
from gpuboost.data.tables.placement import is_on_gpu, on_host
from gpuboost.files import FilePath, replace_file
from gpuboost.xgboost import objectives, saving
from gpuboost.xgboost.matrix import BorrowedMatrix, DMatrix
from gpuboost.xgboost.parameters import read_params, refuse
from gpuboost.xgboost.tables import rename_columns

_IMPORTANCES = {"weight": "count", "gain": "gain", "cover": "cover", "total_gain": "gain", "total_cover": "cover"}


class Booster:
    """A trained model. `train` makes one, and `Booster(model_file=...)` opens one that `save_model` wrote.

    Parameters
    ----------
    params : dict, optional
        XGBoost's.
    cache : optional
        It changes no result.
    model_file : path, bytearray or Booster, optional

    Attributes
    ----------
    model : the gpuboost estimator inside, with all its own methods.
    best_iteration, best_score : after early stopping.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.train({}, xgb.DMatrix([[1], [2]] * 50, [10, 20] * 50), 3).get_score()
    {'f0': 3.0}
    """

    def __init__(self, params: Any = None, cache: Any = None, model_file: Any = None) -> None:
        self.model: Any = None
        self.params: dict[str, Any] = {}
        self.feature_names: list[str] | None = None
        self.feature_types: Any = None
        self.is_training = False
        self._attributes: dict[str, str] = {}
        source = model_file.get_booster() if hasattr(model_file, "get_booster") else model_file
        if isinstance(source, Booster):
            vars(self).update(vars(source), params=dict(source.params), _attributes=source.attributes())
        elif source is not None:
            self.load_model(source)
        if params:
            self.set_param(params)

    def __getattr__(self, name: str) -> Any:
        if name in ("best_iteration", "best_score"):
            if (value := self.attr(name)) is None:
                raise AttributeError(f"`{name}` is only defined when early stopping is used.")
            return int(value) if name == "best_iteration" else float(value)
        raise AttributeError(f"gpuboost.xgboost does not support Booster.{name}.")

    def _require_model(self) -> Any:
        if self.is_training:
            refuse("using the trees while they are being trained", "A callback has the metrics and the attributes.")
        if self.model is None:
            raise ValueError("This Booster has no trees. Train it for at least one round, or call load_model.")
        return self.model

    def set_param(self, params: Any, value: Any = None) -> None:
        """After a fit, only the device and the threads have any effect."""
        if self.is_training:
            refuse("changing a parameter during a fit")
        given = read_params({params: value} if isinstance(params, str) else params)
        self.params = self.params | given
        if self.model is not None:
            device = given.get("device", self.model.device).replace("gpu", "cuda")
            n_jobs = given.get("n_jobs", self.model.n_jobs)
            self.model = copy.copy(self.model).set_params(device=device, n_jobs=n_jobs if (n_jobs or 0) > 0 else None)

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **attributes: Any) -> None:
        """As text. None removes one."""
        merged = self._attributes | attributes
        self._attributes = {name: str(value) for name, value in merged.items() if value is not None}

    def num_boosted_rounds(self) -> int:
        return 0 if self.model is None else self.model.n_estimators_

    def num_features(self) -> int:
        return self._require_model().n_features_in_

    def copy(self) -> "Booster":
        return Booster(model_file=self)

    def __getitem__(self, rounds: int | slice) -> "Booster":
        """A model of these rounds alone."""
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
        # Kept, as after early stopping every call asks for the same.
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
        """As in XGBoost: float32, and from all rounds unless `iteration_range` says otherwise."""
        if not isinstance(data, DMatrix):
            raise TypeError(f"predict takes a DMatrix, not a {type(data).__name__}. inplace_predict takes any table.")
        for name, is_given in {"approx_contribs": approx_contribs, "training": training}.items():
            if is_given:
                refuse(f"{name}=True")
        if pred_leaf or pred_contribs or pred_interactions:
            if strict_shape:
                refuse("strict_shape with leaves or contributions")
            model, X = self._take_rounds(iteration_range), self._check_columns(data, validate_features)
            values = on_host(model.apply(X)) if pred_leaf else self._explain(model, data, X, pred_interactions)
            return values.astype(np.float32)
        kind = "margin" if output_margin else "value"
        return on_host(self._predict(data, iteration_range, kind, validate_features, strict_shape))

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
        """From a table itself. `predict_type` is "value" or "margin"."""
        table = BorrowedMatrix(data, missing=missing, base_margin=base_margin)
        return self._predict(table, iteration_range, predict_type, validate_features, strict_shape)

    def _predict(self, table: DMatrix, rounds: tuple[int, int], kind: str, validates: bool, is_strict: bool) -> Any:
        model, X = self._take_rounds(rounds), self._check_columns(table, validates)
        if kind not in ("value", "margin"):
            raise ValueError(f'predict_type must be "value" or "margin", not {kind!r}.')
        margins = self._offset_margins(table)
        if kind == "margin" and self.params["objective"] != "reg:squaredlogerror":  # which in XGBoost has no link
            values = model.predict_raw(X, base_margin=margins)
        else:
            values = objectives.predict(self.params["objective"], model, X, margins)
        values = values.astype(np.float32) if is_on_gpu(values) else np.asarray(values, np.float32)
        return values.reshape(len(values), -1) if is_strict else values

    def _offset_margins(self, table: DMatrix) -> np.ndarray | float:
        """XGBoost's replace the start, where gpuboost's are added to it. To give none is no mistake in XGBoost."""
        margins = table.base_margin
        if margins is None:
            return 0.0
        start = self.model._fitted.model.base_scores
        check_margin_width(margins.reshape(len(margins), -1), len(start))
        return margins - start

    def _check_columns(self, table: DMatrix, validates: bool) -> Any:
        """Columns go by position, unless their names are validated and differ. A frame is then matched by name."""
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
        """With any classes before the columns, and the baseline after them."""
        values = on_host(model.shap_interaction_values(X) if in_pairs else model.shap_values(X))
        baselines = model.expected_value_ + self._offset_margins(table)
        if np.ndim(model.expected_value_):
            values = np.moveaxis(values, -1, 1)
        n_axes = 1 + in_pairs
        values = np.pad(values, [(0, 0)] * (values.ndim - n_axes) + [(0, 1)] * n_axes)
        (values[..., -1] if in_pairs else values)[..., -1] = baselines
        return values

    def get_score(self, fmap: str = "", importance_type: str = "weight") -> dict[str, float]:
        """For each column that is split: its "weight", mean "gain" or "cover", or "total_gain" or "total_cover"."""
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
        """XGBoost's "json" or "ubj", which XGBoost opens too, with gpuboost's own model inside."""
        self._require_model()
        return bytearray(saving.write(self.model, self._write_state(), raw_format))

    def save_model(self, fname: FilePath) -> None:
        """As `save_raw`: JSON if the name ends in ".json"."""
        replace_file(fname, [self.save_raw("json" if os.fspath(fname).endswith(".json") else "ubj")])

    def load_model(self, fname: FilePath | bytearray) -> None:
        """Open what `save_model` or `save_raw` wrote. A model that XGBoost itself trained is refused."""
        self.model, state = saving.read(fname if isinstance(fname, bytes | bytearray) else Path(fname).read_bytes())
        self.params, self._attributes = state["params"], state["attributes"]
        self.feature_names, self.feature_types = state["feature_names"], state["feature_types"]

    def _write_state(self) -> dict[str, Any]:
        names = {"feature_names": self.feature_names, "feature_types": self.feature_types}
        return {"params": self.params, "attributes": self._attributes, **names}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_last_part"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
