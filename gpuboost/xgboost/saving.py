"""A file that both libraries open: XGBoost's document, with gpuboost's own model file as one of its attributes.

XGBoost keeps that attribute when it trains further, so a checksum of the rest tells whether it is still the same model.
"""

import base64
import io
import re
import struct
import zlib
from typing import Any

from gpuboost.estimators.base import naming_the_source
from gpuboost.estimators.loading import restore_model
from gpuboost.io import container
from gpuboost.io.xgboost import make_document, write_json
from gpuboost.warning import warn
from gpuboost.xgboost.parameters import refuse

_MARK = "gpuboost model "
_ENCLOSED = re.compile(_MARK.encode() + rb"([0-9a-f]{8}) ([A-Za-z0-9+/=]+);")
# Objectives whose predictions differ from those of the link that the export names, and the start that adds nothing.
_RENAMED = {"multi:softmax": "0", "binary:logitraw": "0", "survival:cox": "1"}


def write(model: Any, state: dict[str, Any], raw_format: str) -> bytes:
    if raw_format not in ("json", "ubj"):
        refuse(f"raw_format={raw_format!r}", 'It has "json" and "ubj".')
    try:
        document = make_document(model._ensemble, 1.0)
        _name_as_trained(document["learner"], state)
    except ValueError as error:
        warn(f"Only gpuboost.xgboost will open this file. {error}")
        document = {"learner": {}}
    own = b"".join(container.list_parts(model._write_state() | {"xgboost": state}))
    enclosed = f"{_MARK}{0:08x} {base64.b64encode(own).decode()};"
    document["learner"]["attributes"] = state["attributes"] | {"gpuboost": enclosed}
    content = write_json(document) if raw_format == "json" else _write_binary(document)
    [found] = _ENCLOSED.finditer(content)
    return content[: found.start(1)] + _check_rest(content, found) + content[found.end(1) :]


def _name_as_trained(learner: dict[str, Any], state: dict[str, Any]) -> None:
    if (objective := state["params"]["objective"]) in _RENAMED:
        learner["objective"]["name"] = objective
        learner["learner_model_param"]["base_score"] = _RENAMED[objective]
    learner["feature_names"] = learner["feature_names"] or state["feature_names"] or []


def read(content: bytes | bytearray) -> tuple[Any, dict[str, Any]]:
    """The estimator, and the `Booster`'s own state."""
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
    """As Universal Binary JSON."""
    if isinstance(value, dict):
        return b"{" + b"".join(_write_binary(key)[1:] + _write_binary(each) for key, each in value.items()) + b"}"
    if isinstance(value, list):
        return b"[" + b"".join(map(_write_binary, value)) + b"]"
    if isinstance(value, str):
        return b"S" + _write_binary(len(value.encode())) + value.encode()
    return struct.pack(">cf", b"d", value) if isinstance(value, float) else struct.pack(">cq", b"L", value)
