"""A random table: its training rows, new rows, and a signal that depends on every column."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tests.round_trip.columns import KINDS, N_NEW_ROWS, draw_column
from tests.round_trip.draws import Draws

FORMS = ("frame", "array", "sparse")


class Table(NamedTuple):
    form: str
    kinds: list[str]
    training: object
    new: object
    signal: np.ndarray  # for the training rows and then the new rows

    @property
    def names(self):
        """What an option calls each column."""
        return list(self.training.columns if self.form == "frame" else range(len(self.kinds)))

    @property
    def n_rows(self):
        return self.training.shape[0]


def draw_table(seed):
    draws = Draws(seed, "table")
    form, n_rows = draws.pick(*FORMS, "frame", "frame", "frame"), draws.pick(24, 60, 150, 150, 300, 700)
    choices = [name for name, kind in KINDS.items() if form == "frame" or kind.is_number]
    choices += {"frame": ["ids", "reviews", "reviews without spaces"], "array": [], "sparse": ["mostly zeros"] * 6}[
        form
    ]
    has_gaps = draws.chance(0.4 if form == "sparse" else 0.9)
    kinds = [draws.pick(*choices) for _ in range(draws.pick(1, 2, 3, 4, 6))]
    pairs = {
        f"{name} {position}": draw_column(KINDS[name], Draws(seed, f"column {position}"), n_rows, has_gaps)
        for position, name in enumerate(kinds)
    }
    effects = [_draw_effect(draws, KINDS[name], *pair) for name, pair in zip(kinds, pairs.values(), strict=True)]
    signal = sum(effects) + effects[0] * effects[-1] + draws.normal(size=n_rows + N_NEW_ROWS) / 3
    tables = [pd.DataFrame({name: pair[part] for name, pair in pairs.items()}) for part in (0, 1)]
    dates = [name for name, kind in zip(pairs, kinds, strict=True) if kind in ("dates", "dates with a zone")]
    if dates and (sorting := Draws(seed, "order")).chance(0.6):  # a booster then holds out the latest rows
        order = tables[0].sort_values(dates[0], ascending=sorting.chance(0.7), kind="stable").index
        tables[0], signal[:n_rows] = tables[0].loc[order].reset_index(drop=True), signal[order]
    if form != "frame":
        dtype, order = draws.pick(np.float64, np.float64, np.float32), draws.pick("C", "F")
        tables = [np.array(each.to_numpy(dtype), order=order) for each in tables]
    if form == "sparse":
        tables = map(draws.pick(sparse.csr_matrix, sparse.csr_array, sparse.csc_array), tables)
    return Table(form, kinds, *tables, signal)


def add_exposure(seed, table):
    """Return the table with a column of exposures at any position, some of them 0, and what an option calls it."""
    draws = Draws(seed, "exposure")
    position, size = int(draws.integers(len(table.kinds) + 1)), len(table.signal)
    values = np.round(draws.lognormal(size=size) + 0.01, 2) * (draws.random(size) >= draws.pick(0, 0.1))

    def insert(X, column):
        if table.form == "frame":
            return pd.concat([X.iloc[:, :position], pd.Series(column, name="years"), X.iloc[:, position:]], axis=1)
        if table.form == "array":
            return np.insert(X, position, column, axis=1)
        return type(X)(np.insert(X.toarray(), position, column, axis=1))

    training, new = map(insert, (table.training, table.new), np.split(values, [table.n_rows]))
    table = table._replace(kinds=[*table.kinds[:position], "decimals", *table.kinds[position:]])
    table = table._replace(training=training, new=new)
    return table, draws.pick(position, table.names[position])


def _draw_effect(draws, kind, training, new):
    """A wave over ordered values, and otherwise a number for each category. A gap has an effect of its own."""
    if kind.effect is not None:
        return np.r_[kind.effect(training), kind.effect(new)]
    ranks, distinct = pd.factorize(pd.concat([training.astype(object), new.astype(object)]), sort=True)
    wave = np.sin(np.linspace(0, draws.uniform(2, 9), len(distinct)) + draws.uniform(0, 6))
    return np.append(wave if kind.is_ordered else draws.normal(size=len(distinct)), draws.normal())[ranks]


def take_rows(X, rows):
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def as_frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
