"""The categories' names, by which XGBoost from 3.1 on recodes a frame. A name's position is what `encode` gives."""

from typing import Any

import numpy as np

from gpuboost.data.schema import INTEGER_TYPES, ColumnSchema
from gpuboost.explain.ensemble import Ensemble

_MOST_NAMED_CODES = 2**20
_INT8_TYPE = 9  # in XGBoost's list of array types, which goes on in the order of INTEGER_TYPES

_Encoding = tuple[dict[str, Any], list[int]]  # a column's names, and the order that sorts them


def name_categories(ensemble: Ensemble) -> dict[str, Any]:
    """Nothing, if no split depends on a name."""
    schema, used = ensemble.schema, set(ensemble.columns.tolist())
    has_names = [column.is_categorical or column.categories is not None for column in schema.columns]
    if not used.intersection(np.flatnonzero(has_names).tolist()):
        return {}
    known: dict[int, np.ndarray] = {}
    for table in ensemble.forest.categories.values():  # a column may have several target statistics
        known[table.column] = np.union1d(known.get(table.column, ()), table.categories)
    encodings = [_encode_texts(())] * schema.width
    for position in np.flatnonzero(has_names).tolist():
        column = schema.columns[position]
        if column.kind in ("text", "mixed"):
            encodings[position] = _encode_texts(column.categories or () if column.code_of_category else ())
        elif column.categories is not None:
            encodings[position] = _encode_integers(list(column.categories), column)
        elif position not in used:
            encodings[position] = _encode_integers(
                list(map(int, known[position][np.isfinite(known[position])])), column
            )
        elif (greatest := int(known[position].max())) < _MOST_NAMED_CODES:
            encodings[position] = _encode_integers(list(range(greatest + 1)), column)
        else:
            raise ValueError(
                f"{schema.title(position)} has categories of {_MOST_NAMED_CODES:,} or more, too large for XGBoost's "
                "list of names. Give them as text, or pass category_names=False and serve what encode gives."
            )
    names, orders = zip(*encodings, strict=True)
    segments = np.cumsum([0, *map(len, orders)]).tolist()
    cats = {"enc": list(names), "feature_segments": segments, "sorted_idx": [each for own in orders for each in own]}
    return {"cats": cats} if segments[-1] else {}


def _encode_texts(names: tuple[Any, ...]) -> _Encoding:
    """XGBoost compares bytes as signed, so that a letter beyond ASCII comes before "A"."""
    texts = [np.frombuffer((name or "").encode(), np.int8).tolist() for name in names]
    offsets = np.cumsum([0, *map(len, texts)]).tolist() if texts else []
    return {"offsets": offsets, "values": [byte for text in texts for byte in text]}, _sort(texts, names)


def _encode_integers(names: list[Any], column: ColumnSchema) -> _Encoding:
    """XGBoost refuses a frame whose categories have another dtype than the file's."""
    dtype = column.integer_type or "int64"
    limits, known = np.iinfo(dtype), [name for name in names if name is not None]
    if not known or min(known) < limits.min or max(known) > limits.max:
        return _encode_texts(())
    numbers = [known[0] if name is None else name for name in names]
    values = np.array(numbers, dtype).astype(np.int64).tolist()
    return {"type": _INT8_TYPE + INTEGER_TYPES.index(dtype), "values": values}, _sort(numbers, names)


def _sort(keys: list[Any], names: Any) -> list[int]:
    """What stands in for a forgotten name comes after a real one that is equal, as XGBoost takes the first."""
    return sorted(range(len(keys)), key=lambda code: (keys[code], names[code] is None))
