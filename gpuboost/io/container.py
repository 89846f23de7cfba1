"""The model file's bytes: a preamble, a JSON description, and the arrays that it refers to. See docs/format.md."""

import datetime
import decimal
import json
import math
import os
import struct
import uuid
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Real
from typing import Any, BinaryIO, NoReturn

import numpy as np

from gpuboost.files import FilePath

VERSION = 8

_MAGIC = b"GPUBOOST"
_PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, CRC-32 of all after it, bytes of JSON, bytes of arrays
_ARRAY_KINDS = "biufUSMm"
# These types are saved as text. A datetime is a date too, so it comes first.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


class UnreadableModelError(ValueError):
    """The reason why a saved model cannot be opened. Its message continues the sentence "Cannot load the file: "."""


@dataclass(frozen=True)
class UnsavedFunction:
    """The placeholder that a loaded model has for a user's function or splitter. Using it raises an error."""

    name: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"A saved model keeps only the name of the function {self.name!r}. Set it again to refit.")

    def split(self, *arguments: Any) -> NoReturn:
        raise ValueError(f"A saved model keeps only the name of the splitter {self.name!r}. Set it again to refit.")


def list_parts(state: dict[str, Any]) -> list[Any]:
    """Return the bytes of the file that holds this state, as pieces to be written in order."""
    arrays: list[np.ndarray] = []
    description = json.dumps(_encode(state, arrays), allow_nan=False, separators=(",", ":")).encode()
    checksum = zlib.crc32(description)
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    preamble = _PREAMBLE.pack(_MAGIC, VERSION, checksum, len(description), sum(map(len, arrays)))
    return [preamble, description, *(array.data for array in arrays)]


def read(path: FilePath) -> tuple[int, Any]:
    with open(path, "rb") as file:
        return read_stream(file, os.fstat(file.fileno()).st_size)


def read_stream(file: BinaryIO, size: int) -> tuple[int, Any]:
    """Return a file's format version and its state. No more than `size` bytes are read or allocated for them."""
    start = file.read(_PREAMBLE.size)
    if not start.startswith(_MAGIC):
        raise UnreadableModelError("it is not a gpuboost model file")
    _, version, checksum, n_text_bytes, n_array_bytes = _PREAMBLE.unpack(start.ljust(_PREAMBLE.size, b"\xff"))
    expected = _PREAMBLE.size + n_text_bytes + n_array_bytes
    if len(start) == _PREAMBLE.size:
        check_version(version)
    if size != expected:
        excess = f"it has {size - expected:,} bytes too many"
        raise UnreadableModelError("it is cut short" if size < expected else excess)
    description, cells = file.read(n_text_bytes), file.read(n_array_bytes)
    if zlib.crc32(cells, zlib.crc32(description)) != checksum:
        raise UnreadableModelError("it is corrupt: its checksum does not match")
    return version, _decode(json.loads(description), _Cells(cells))


def check_version(version: int) -> None:
    if version > VERSION:
        raise UnreadableModelError(
            f"it has format {version}, and this gpuboost reads up to {VERSION}. Upgrade gpuboost"
        )
    if version < 1:
        raise UnreadableModelError(f"it is corrupt: there is no format {version}")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return a value as JSON data, and append the bytes of its arrays to `arrays`.

    A value of a type that JSON lacks becomes an object with one key, which names the type.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "Mm":
        return {"scalar": _encode(np.asarray(value), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        little = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        arrays.append(little.reshape(-1).view(np.uint8))
        return {"array": [little.dtype.str, value.shape]}
    if isinstance(value, np.ndarray):
        return {"objects": [_encode(each, arrays) for each in value.tolist()]}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    for kind, (owner, to_text, _) in _TEXTS.items():
        if isinstance(value, owner):
            return {kind: to_text(value)}
    if hasattr(value, "items"):
        return {"map": [[_encode(key, arrays), _encode(each, arrays)] for key, each in value.items()]}
    if isinstance(value, Iterable) and not isinstance(value, str | Enum):
        items = [_encode(each, arrays) for each in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if callable(value) or (hasattr(value, "split") and not isinstance(value, str)):
        name = value.name if isinstance(value, UnsavedFunction) else getattr(value, "__name__", type(value).__name__)
        return {"function": name}
    raise TypeError(
        f"save cannot keep {value!r}, a {type(value).__name__}, without running code to open it. Use pickle."
    )


class _Cells:
    """The bytes of a file's arrays. They are taken in the order of their descriptions, so no two can overlap."""

    def __init__(self, cells: bytes) -> None:
        self._cells = cells
        self._position = 0

    def take(self, type_name: str, shape: list[int]) -> np.ndarray:
        if not (isinstance(type_name, str) and type_name[1] in _ARRAY_KINDS and type_name[0] in "<|"):
            raise UnreadableModelError(f"it is corrupt: it has an array of type {type_name!r}")
        dtype = np.dtype(type_name)
        if dtype.kind not in _ARRAY_KINDS or not all(
            type(size) is int and 0 <= size <= len(self._cells) for size in shape
        ):
            raise UnreadableModelError(f"it is corrupt: it has an array of {type_name} and shape {shape}")
        array = np.frombuffer(self._cells, dtype, math.prod(shape), self._position)
        self._position += array.nbytes
        return array.reshape(shape).astype(dtype.newbyteorder("="))


def _decode(value: Any, cells: _Cells) -> Any:
    if isinstance(value, list):
        return [_decode(each, cells) for each in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "array":
        return cells.take(*content)
    if kind in _TEXTS:
        return _TEXTS[kind][2](content)
    makers: dict[str, Callable[[Any], Any]] = {
        "scalar": lambda array: array[()],
        "objects": lambda items: np.fromiter(items, object),
        "float": float,
        "map": dict,
        "tuple": tuple,
        "function": UnsavedFunction,
    }
    return makers[kind](_decode(content, cells))
