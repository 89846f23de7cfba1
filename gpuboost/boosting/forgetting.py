"""Removing from a fitted model the categories that no prediction depends on, as they may be private ids."""

from dataclasses import replace

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.data.forgetting import CategoryUse, find_category_use
from gpuboost.data.schema import Schema
from gpuboost.trees.forest import Forest


def clear_unused_columns(fitted: Fitted) -> Fitted:
    """Drop the bins of each unused column that has many categories. Call this when a fit ends."""
    use, intervals = _find_use(fitted), fitted.intervals
    fitted = with_schema(fitted, use.trim_schema(fitted.schema)) if use.needed or use.unused else fitted
    if not use.unused:
        return fitted

    def clear(forest: Forest) -> Forest:
        return replace(forest, categories=use.clear_tables(forest.categories))

    return fitted._replace(
        cuts=use.clear_cuts(fitted.cuts),
        model=clear(fitted.model),
        intervals=None if intervals is None else intervals._replace(model=clear(intervals.model)),
    )


def as_saved(fitted: Fitted) -> Fitted:
    """Return the model as its file holds it, without the names of the categories that it does not use."""
    return with_schema(fitted, _find_use(fitted).drop_names(fitted.schema))


def with_schema(fitted: Fitted, schema: Schema) -> Fitted:
    model = fitted.model
    if not isinstance(model, Forest):
        model = replace(model, terms=replace(model.terms, schema=schema))
    return fitted._replace(schema=schema, model=model)


def _find_use(fitted: Fitted) -> CategoryUse:
    if not isinstance(fitted.model, Forest):
        return CategoryUse(fitted.model.terms.categories, {})
    forests = [fitted.model, *([] if fitted.intervals is None else [fitted.intervals.model])]
    return find_category_use(fitted.schema, [(each.categories, each.nodes["feature"]) for each in forests])
