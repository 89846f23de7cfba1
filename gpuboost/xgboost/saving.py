"""A file that both libraries open: XGBoost's document, with gpuboost's own model file as one of its attributes.

XGBoost keeps that attribute when it trains further, so a checksum of the rest tells whether it is still the same model.
"""

import base64
import io
import re
import struct
import zlib
from typing import Any

import numpy as np

from gpuboost.estimators.base import check_file, naming_the_source, restore_model
from gpuboost.io import container
from gpuboost.io.xgboost import make_document, write_json
from gpuboost.io.xgboost.trees import MINUS_INFINITY
from gpuboost.warning import warn
from gpuboost.xgboost.parameters import refuse

_MARK = "gpuboost model "
_ENCLOSED = re.compile(_MARK.encode() + rb"([0-9a-f]{8}) ([A-Za-z0-9+/=]+);")
# The export would name another objective for these, which predicts otherwise. Each has the link of its base_score.
_RENAMED = {"multi:softmax": "identity", "binary:logitraw": "identity", "survival:cox": "exp"}
_LEAST_PROBABILITY = 1e-6  # XGBoost's bound on a base_score


def write(model: Any, state: dict[str, Any], raw_format: str) -> bytes:
    if raw_format not in ("json", "ubj"):
        refuse(f"raw_format={raw_format!r}", 'It has "json" and "ubj".')
    try:
        document = _make_document(model, state)
    except ValueError as error:
        warn(f"Only gpuboost.xgboost will open this file. {error}")
        document = {"learner": {}}
    own = check_file(container.list_parts(model._write_state() | {"xgboost": state}))
    enclosed = f"{_MARK}{0:08x} {base64.b64encode(own).decode()};"
    document["learner"]["attributes"] = state["attributes"] | {"gpuboost": enclosed}
    content = write_json(document) if raw_format == "json" else _write_binary(document)
    [found] = _ENCLOSED.finditer(content)
    return content[: found.start(1)] + _check_rest(content, found) + content[found.end(1) :]


def _make_document(model: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return XGBoost's document. The start goes into `base_score`, not a tree, so that a `base_margin` replaces it."""
    ensemble, objective = model._ensemble, state["params"]["objective"]
    base_scores, as_read = _write_start(ensemble.forest.base_scores, _RENAMED.get(objective, ensemble.link))
    document = make_document(ensemble, model._fitted.cuts, ensemble.forest.base_scores - as_read)
    learner, texts = document["learner"], list(map(str, base_scores))
    # Only XGBoost 3.1 and later can read a list here.
    learner["learner_model_param"]["base_score"] = texts[0] if len({*texts}) == 1 else f"[{','.join(texts)}]"
    if objective in _RENAMED:
        learner["objective"]["name"] = objective
    learner["feature_names"] = learner["feature_names"] or state["feature_names"] or []
    return document


def _write_start(scores: np.ndarray, link: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the start as float32 predictions, and the raw scores that XGBoost will compute from those."""
    with np.errstate(all="ignore"):
        if link in ("logistic", "sigmoid"):
            written = np.clip(1 / (1 + np.exp(-scores)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY).astype(np.float32)
            return written, -np.log(1 / written - 1)
        written = (np.exp(scores) if link == "exp" else scores).astype(np.float32)
        return written, np.log(written) if link == "exp" else written


def read(content: bytes | bytearray) -> tuple[Any, dict[str, Any]]:
    """Return the gpuboost estimator that the file holds, and the `Booster`'s own state."""
    found = _ENCLOSED.search(content)
    if found is None or found[1] != _check_rest(content, found):
        refuse("loading a model that its own save_model did not write, or that was changed since", "Train it again.")
    own = base64.b64decode(found[2])
    with naming_the_source("this model"):
        version, state = container.read_stream(io.BytesIO(own), len(own))
        return restore_model(version, state), state["xgboost"]


def _check_rest(content: bytes | bytearray, found: re.Match[bytes]) -> bytes:
    return b"%08x" % zlib.crc32(content[found.end() :], zlib.crc32(content[: found.start()]))


def _write_binary(value: Any) -> bytes:
    """Return the value as Universal Binary JSON."""
    if isinstance(value, dict):
        return b"{" + b"".join(_write_binary(key)[1:] + _write_binary(each) for key, each in value.items()) + b"}"
    if isinstance(value, list):
        return b"[" + b"".join(map(_write_binary, value)) + b"]"
    if isinstance(value, str):
        return b"S" + _write_binary(len(value.encode())) + value.encode()
    if isinstance(value, float):
        return struct.pack(">cf", b"d", -np.inf if value == MINUS_INFINITY else value)
    return struct.pack(">cq", b"L", value)
