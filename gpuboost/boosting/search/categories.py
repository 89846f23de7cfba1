"""The settings that give trees more to learn from categories: their counts, and pairs of categorical columns."""

import math

import numpy as np

from gpuboost.boosting.boosters.constraints import may_derive
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.training_data import list_responses
from gpuboost.data.category_pairs import Pair
from gpuboost.data.pair_screening import screen_pairs
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.data.target_statistics import Bucketed, list_crowded_columns, read_codes

_AMPLE_ROWS = 1000  # if a column's categories have this many rows on average, their counts add little to their means


def suggest_counts(request: Request) -> Setting:
    """Return the setting with counts if some categories may be rare, and otherwise an empty one."""
    table, n_rows = request.data.table, request.data.labels.n_all_rows
    crowded = [table.cuts[each] for each in list_crowded_columns(table.cuts, table.schema.is_categorical)]
    has_rare = any(each.has_rare_categories or n_rows < _AMPLE_ROWS * len(each.top_values) for each in crowded)
    is_useful = has_rare or bool(request.config.pairs)
    return {"category_counts": True} if is_useful and is_open(request, "category_counts") else {}


def suggest_pairs(request: Request, fold: Fold) -> Setting:
    """Return the setting with the pairs that this fold's training rows speak for, or an empty one if there are none."""
    parameters, table, rows = request.parameters, request.data.table, fold.training
    schema = table.schema
    if not (columns := list_pairable_columns(request)):
        return {}
    with request.open_backends() as [backend]:
        codes = [read_codes(backend, Bucketed(rows.cells, table.cuts, {}), each) for each in columns]
    is_allowed = may_derive(parameters["monotone_constraints"], parameters["interaction_constraints"], schema)
    return name_pairs(request, screen_pairs(codes, list_responses(request.config.objective, rows.labels), is_allowed))


def list_pairable_columns(request: Request) -> list[int]:
    """Return the columns that a search may pair. There are none unless two of them have many combinations."""
    schema, cuts = request.data.table.schema, request.data.table.cuts
    if not is_open(request, "category_pairs") or schema.was_sparse:
        return []
    categorical = np.flatnonzero(schema.is_categorical[: schema.n_columns]).tolist()
    sizes = {column: size for column in categorical if (size := len(cuts[column].top_values)) > 1}
    return list(sizes) if len(sizes) > 1 and math.prod(sorted(sizes.values())[-2:]) > FEW_CATEGORIES else []


def name_pairs(request: Request, pairs: list[Pair]) -> Setting:
    schema = request.data.table.schema
    names = schema.names or range(schema.n_columns)
    return {"category_pairs": [(names[first], names[second]) for first, second in pairs]} if pairs else {}


def is_open(request: Request, name: str) -> bool:
    """Whether a search may choose this parameter. A warm start keeps the features of the first fit."""
    config = request.config
    has_buckets = config.booster != "gblinear" and config.uses_target_statistics
    return has_buckets and request.data.earlier is None and request.parameters[name] == "auto"
