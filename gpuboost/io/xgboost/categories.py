"""The categories' names, by which XGBoost from 3.1 on recodes a frame. A name's position is its code in `encode`.

Up to 3.2, XGBoost takes a name that it does not find for the next one in order. So each name has a decoy just before
it, which no split lists. A new or forgotten name then goes the way of a missing value, as it does in `predict`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.data.schema import INTEGER_TYPES, ColumnSchema
from gpuboost.explain.ensemble import Ensemble

_MOST_NAMED_CODES = 2**20
_INT8_TYPE = 9  # in XGBoost's list of array types, which goes on in the order of INTEGER_TYPES

_Encoding = tuple[dict[str, Any], list[int]]  # a column's names, and the order that sorts them

_NO_NAMES: _Encoding = ({"offsets": [], "values": []}, [])
_LAST_TEXT = "\x7f\x7f"  # in the order of signed bytes


def name_categories(ensemble: Ensemble) -> dict[str, Any]:
    """Return the entry of XGBoost's model that names the categories. It is empty if no split depends on a name."""
    schema, used = ensemble.schema, set(ensemble.columns.tolist())
    has_names = [column.is_categorical or column.categories is not None for column in schema.columns]
    if not used.intersection(np.flatnonzero(has_names).tolist()):
        return {}
    known: dict[int, np.ndarray] = {}
    for table in ensemble.forest.categories.values():  # a column may have several target statistics
        known[table.column] = np.union1d(known.get(table.column, ()), table.categories)
    encodings = [_NO_NAMES] * schema.width
    for position in np.flatnonzero(has_names).tolist():
        column = schema.columns[position]
        if column.kind in ("text", "mixed"):
            encodings[position] = _encode_texts(column.categories or ())
        elif column.categories is not None:
            encodings[position] = _encode_integers(column.categories, column)
        elif position not in used:
            numbers = known[position][np.isfinite(known[position])]
            encodings[position] = _encode_integers(list(map(int, numbers)), column)
        elif (greatest := int(known[position].max())) < _MOST_NAMED_CODES:
            encodings[position] = _encode_integers(range(greatest + 1), column)
        else:
            raise ValueError(
                f"{schema.title(position)} has categories of {_MOST_NAMED_CODES:,} or more, too large for XGBoost's "
                "list of names. Give them as categories of text, or pass category_names=False and serve what "
                "encode gives."
            )
    names, orders = zip(*encodings, strict=True)
    segments = np.cumsum([0, *map(len, orders)]).tolist()
    cats = {"enc": list(names), "feature_segments": segments, "sorted_idx": [each for own in orders for each in own]}
    return {"cats": cats} if segments[-1] else {}


def _encode_texts(names: Sequence[Any]) -> _Encoding:
    """List and sort text names with their decoys. XGBoost compares signed bytes, so non-ASCII comes before "A"."""
    decoys = sorted({_make_decoy(name) for name in names if name} | {_LAST_TEXT})
    texts = [np.frombuffer((name or "").encode(), np.int8).tolist() for name in (*names, *decoys)]
    offsets = np.cumsum([0, *map(len, texts)]).tolist()
    return {"offsets": offsets, "values": [byte for text in texts for byte in text]}, _sort(texts, names)


def _make_decoy(name: str) -> str:
    """Return a text that sorts just before this name."""
    # XGBoost 3.2 keeps only as many bytes of a frame's name as it has characters. Those must still find the name.
    kept = name.encode()[: len(name)].decode(errors="ignore")
    if not kept:
        return _LAST_TEXT
    return kept[:-1] + chr(max(ord(kept[-1]) - 1, 0)).encode(errors="ignore").decode() + _LAST_TEXT


def _encode_integers(names: Sequence[Any], column: ColumnSchema) -> _Encoding:
    """List and sort integer names with their decoys, in the column's dtype. XGBoost refuses a frame with another."""
    dtype = column.integer_type or "int64"
    limits, known = np.iinfo(dtype), {name for name in names if name is not None}
    if any(not limits.min <= name <= limits.max for name in known):
        return _NO_NAMES
    decoys = sorted(({name - 1 for name in known if name > limits.min} | {limits.max}) - known)
    numbers = [limits.max if name is None else name for name in (*names, *decoys)]
    values = np.array(numbers, dtype).astype(np.int64).tolist()
    return {"type": _INT8_TYPE + INTEGER_TYPES.index(dtype), "values": values}, _sort(numbers, names)


def _sort(keys: list[Any], names: Sequence[Any]) -> list[int]:
    """Return the order of the keys. XGBoost takes the first of equal keys, so real names go before all others."""
    return sorted(range(len(keys)), key=lambda code: (keys[code], code >= len(names) or names[code] is None))
