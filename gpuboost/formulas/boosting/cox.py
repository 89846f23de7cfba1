"""Cox's partial likelihood, with Efron's correction for ties. A task is one chunk of the rows.

A place is a row's position when the rows are sorted from the latest time to the earliest, with the censored rows first
among equal times. The rows at risk are then those up to a place, and a running total gives their sum of e**score.
Scores may be far apart, so the totals are floats. They are added in order within each chunk, and then over chunks.

With delayed entry, a row is waiting, and not yet at risk, until after its entry time. A second running total, from the
latest entry to the earliest, gives the waiting rows' sum of e**score, which is taken from the first.
"""

from typing import NamedTuple

from gpuboost.formulas.boosting.joint import CHUNK_ROWS, Scored
from gpuboost.formulas.boosting.losses import store_derivatives
from gpuboost.formulas.runtime.compiling import formula, inlined
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.formulas.runtime.pointers import Float64s, Int32s, advance, int64
from gpuboost.formulas.runtime.team import member, n_members

RISKS, JOIN_RISKS, HAZARDS, JOIN_HAZARDS, COX_DERIVATIVES, COX_LOSSES, WAITING, JOIN_WAITING = range(8)

# The scratch memory holds these series, but the last only with delayed entry. The two series of hazards run backwards,
# from the earliest time.
_EXPONENTIALS, _RISKS, _HAZARDS, _SPARED_HAZARDS, _WAITING = range(5)
_MIN_HESSIAN = 1e-16


class RiskSets(NamedTuple):
    n_rows: int
    n_chunks: int
    rows: Int32s  # [place]
    tie_starts: Int32s  # [place]: where the events at its time start; a censored row has its own place here and below
    tie_stops: Int32s
    weights: Float64s  # [place]
    tie_weights: Float64s  # [place]: the mean weight of the events at its time
    has_entries: int  # if this is 0, the arrays below are empty
    places_by_entry: Int32s  # the places, from the latest entry to the earliest
    n_waiting: Int32s  # [place]: the number of rows that are waiting at its time
    n_missed: Int32s  # [place]: the number of rows whose time passed while it was waiting


@formula
def _series_size(sets: RiskSets) -> int:
    """Return the length of a series: a value for each place, a zero, and each chunk's total (later a running one)."""
    return sets.n_rows + 1 + sets.n_chunks


def find_room_size(sets: RiskSets) -> int:
    return (_WAITING + sets.has_entries) * _series_size(sets)


@formula
def _series(sets: RiskSets, scored: Scored, series: int) -> Float64s:
    return advance(scored.room, series * _series_size(sets))


@inlined
def add_in_order(values: Float64s, count: int) -> None:
    """Replace the values by their running totals. The whole team must call this. It is a barrier before and after."""
    total = 0.0
    for index in range(count):
        total += values[index]
        values[index] = total


@formula
def _accumulate_chunk(sets: RiskSets, values: Float64s, chunk: int, stop: int) -> None:
    add_in_order(advance(values, chunk * CHUNK_ROWS), stop - chunk * CHUNK_ROWS)
    if member() == 0:
        values[sets.n_rows + 1 + chunk] = values[stop - 1]


@formula
def _sum_of_first(sets: RiskSets, values: Float64s, count: int) -> float:
    return values[sets.n_rows + (count - 1) // CHUNK_ROWS] + values[count - 1] if count else 0.0


@formula
def _without_waiting(sets: RiskSets, scored: Scored, place: int, risk: float, past: float) -> float:
    """Take the waiting rows out of the sum at risk at a place. Rounding must not take the place's own row out too."""
    if not sets.has_entries:
        return risk
    rest = risk - _sum_of_first(sets, _series(sets, scored, _WAITING), int64(sets.n_waiting[place]))
    own = (1.0 - past) * (_series(sets, scored, _EXPONENTIALS)[place] * sets.weights[place])
    return rest if rest > own else own


@formula
def _risk_at_event(sets: RiskSets, scored: Scored, place: int) -> tuple[float, float]:
    """Return the sum of e**score at risk at an event, and the fraction of its tied events that count as past."""
    start, stop = int64(sets.tie_starts[place]), int64(sets.tie_stops[place])
    risks = _series(sets, scored, _RISKS)
    if stop - start == 1:
        risk, past = _sum_of_first(sets, risks, stop), 0.0
    else:
        past = (place - start) / (stop - start)
        risk = (1.0 - past) * _sum_of_first(sets, risks, stop) + past * _sum_of_first(sets, risks, start)
    return _without_waiting(sets, scored, place, risk, past), past


@formula
def _fill_risks(sets: RiskSets, scored: Scored, chunk: int, stop: int) -> None:
    exponentials, risks = _series(sets, scored, _EXPONENTIALS), _series(sets, scored, _RISKS)
    place = chunk * CHUNK_ROWS + member()
    while place < stop:  # this loop only gathers, so that many cache misses overlap
        exponentials[place] = scored.scores[sets.rows[place]]
        place += n_members()
    place = chunk * CHUNK_ROWS + member()
    while place < stop:
        exponential = exponentials[place] = exp(exponentials[place])
        risks[place] = exponential * sets.weights[place]
        place += n_members()
    _accumulate_chunk(sets, risks, chunk, stop)


@formula
def _fill_waiting(sets: RiskSets, scored: Scored, chunk: int, stop: int) -> None:
    exponentials, waiting = _series(sets, scored, _EXPONENTIALS), _series(sets, scored, _WAITING)
    index = chunk * CHUNK_ROWS + member()
    while index < stop:
        place = sets.places_by_entry[index]
        waiting[index] = exponentials[place] * sets.weights[place]
        index += n_members()
    _accumulate_chunk(sets, waiting, chunk, stop)


@formula
def _fill_hazards(sets: RiskSets, scored: Scored, chunk: int, stop: int) -> None:
    """Write a chunk's running totals of the events' hazards, and of the parts that tied events are spared."""
    hazards, spared = _series(sets, scored, _HAZARDS), _series(sets, scored, _SPARED_HAZARDS)
    index = chunk * CHUNK_ROWS + member()
    while index < stop:
        place = sets.n_rows - 1 - index
        n_tied = int64(sets.tie_stops[place] - sets.tie_starts[place])
        if n_tied > 1:
            risk, past = _risk_at_event(sets, scored, place)
            hazard = sets.tie_weights[place] / risk
        else:  # this avoids a branch on censoring, which a CPU would mispredict, and never divides 0 by 0
            risk, past = _sum_of_first(sets, _series(sets, scored, _RISKS), place + 1), 0.0
            risk = _without_waiting(sets, scored, place, risk, past)
            hazard = sets.tie_weights[place] * n_tied / (risk + (1 - n_tied))
        hazards[index], spared[index] = hazard, hazard * past
        index += n_members()
    _accumulate_chunk(sets, hazards, chunk, stop)
    _accumulate_chunk(sets, spared, chunk, stop)


@formula
def _fill_derivatives(sets: RiskSets, scored: Scored, place: int) -> None:
    """Store one row's gradient and hessian."""
    hazards, spared = _series(sets, scored, _HAZARDS), _series(sets, scored, _SPARED_HAZARDS)
    n_through, n_before = sets.n_rows - sets.tie_starts[place], sets.n_rows - sets.tie_stops[place]
    hazard = _sum_of_first(sets, hazards, n_through)
    if n_through - n_before > 1:
        hazard -= _sum_of_first(sets, spared, n_through) - _sum_of_first(sets, spared, n_before)
    if sets.has_entries:
        hazard -= _sum_of_first(sets, hazards, int64(sets.n_missed[place]))
        hazard = hazard if hazard > 0.0 else 0.0
    # The hessian is the row's expected number of events. Unlike the true diagonal, it is safe if all rows move at once.
    expected = _series(sets, scored, _EXPONENTIALS)[place] * hazard
    pair = expected - int64(n_through > n_before), expected + _MIN_HESSIAN
    store_derivatives(scored.derivatives, int64(sets.rows[place]), pair, 1.0, sets.weights[place])


@formula
def _loss_at(sets: RiskSets, scored: Scored, place: int) -> float:
    if sets.tie_starts[place] == sets.tie_stops[place]:
        return 0.0
    fraction = sets.tie_weights[place] / sets.weights[place]
    return fraction * log(_risk_at_event(sets, scored, place)[0]) - scored.scores[sets.rows[place]]


@formula
def run_cox(sets: RiskSets, scored: Scored, stage: int, chunk: int) -> None:
    stop = min((chunk + 1) * CHUNK_ROWS, sets.n_rows)
    if stage == RISKS:
        _fill_risks(sets, scored, chunk, stop)
    elif stage == HAZARDS:
        _fill_hazards(sets, scored, chunk, stop)
    elif stage == WAITING:
        _fill_waiting(sets, scored, chunk, stop)
    elif stage == JOIN_RISKS or stage == JOIN_HAZARDS or stage == JOIN_WAITING:  # noqa: SIM109
        first = _RISKS if stage == JOIN_RISKS else _HAZARDS if stage == JOIN_HAZARDS else _WAITING
        series = first + chunk  # here a task is a series
        add_in_order(advance(_series(sets, scored, series), sets.n_rows), sets.n_chunks)
    else:
        place = chunk * CHUNK_ROWS + member()
        while place < stop:
            if stage == COX_DERIVATIVES:
                _fill_derivatives(sets, scored, place)
            else:
                scored.losses[sets.rows[place]] = _loss_at(sets, scored, place)
            place += n_members()
