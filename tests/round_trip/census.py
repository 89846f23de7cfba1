"""What must have been drawn in a case that fitted, and how much was refused."""

import inspect
import re
from collections import Counter

from tests.round_trip.cases import ESTIMATORS
from tests.round_trip.columns import KINDS
from tests.round_trip.options import list_named_values, list_objectives, list_parameters
from tests.round_trip.running import FAILED, FIT, NEW_ROWS, PASSED, REFUSED, WAYS_OUT
from tests.round_trip.tables import FORMS

_DERIVED_KINDS = ("text", "pair", "rotation", "linear", "ridge", "ratio", "value", "word", "length")
DERIVED = {kind: f"a derived column of the kind {kind!r}" for kind in _DERIVED_KINDS}


def _name_family(kind):
    """A family's estimators share their options, so it is enough that one of them was given each."""
    return re.sub("Classifier|Regressor|Ranker|Survival", "", kind.__name__)


def _name_option(kind, name, value):
    """Named values count one by one, and all other values together."""
    named = [*list_named_values(list_parameters(kind)[name].allowed), *list_objectives(kind)]
    is_named = any(type(value) is type(each) and value == each for each in named)
    return f"{_name_family(kind)}({name}={getattr(value, '__name__', repr(value)) if is_named else '...'})"


def list_wanted():
    wanted = {*WAYS_OUT, *(f"a column of {name}" for name in KINDS), *(f"a table as {form}" for form in FORMS)}
    wanted |= set(DERIVED.values())
    for kind in ESTIMATORS:
        declared = inspect.signature(kind).parameters
        wanted |= {kind.__name__, *(_name_option(kind, "objective", each) for each in list_objectives(kind))}
        for name, (allowed, _, _) in list_parameters(kind).items():
            values = [
                *list_named_values(allowed),
                *([] if hasattr(allowed, "values") or name == "objective" else [...]),
            ]
            wanted |= {_name_option(kind, name, each) for each in values if each != declared[name].default}
        arguments = inspect.signature(kind.fit).parameters.values()
        wanted |= {f"fit({each.name})" for each in arguments if each.default is None and each.name != "y"}
    return wanted


def list_drawn(case):
    return {
        case.kind.__name__,
        f"a table as {case.table.form}",
        *(f"a column of {name}" for name in case.table.kinds),
        *(_name_option(case.kind, name, value) for name, value in case.options.items()),
        *(f"fit({name})" for name in case.arguments),
    }


def list_covered(outcome):
    passed = {step.name for step in outcome.list_steps(PASSED)}
    derived = {words for kind, words in DERIVED.items() if kind in outcome.derived_kinds}
    return passed | derived | list_drawn(outcome.case) if FIT in passed else set()


class Tally:
    """Counts of what became of many cases."""

    def __init__(self):
        self.counts = Counter()  # by step and result
        self.covered = set()

    def add(self, outcome):
        self.counts.update((step.name, step.result) for step in outcome.steps if not step.name.startswith("option "))
        self.counts["options", PASSED] += len(outcome.case.options)
        self.counts["options", REFUSED] += outcome.n_drawn_options - len(outcome.case.options)
        self.covered |= list_covered(outcome)

    def find_refused_fraction(self, *names):
        n_refused, n_passed = (sum(self.counts[name, result] for name in names) for result in (REFUSED, PASSED))
        return n_refused / max(n_refused + n_passed, 1)

    def describe(self):
        results = (PASSED, REFUSED, FAILED)
        lines = [" " * 30 + "".join(f"{result:>9}" for result in results)]
        for name in ("options", FIT, NEW_ROWS, *WAYS_OUT):
            lines.append(f"{name:30}" + "".join(f"{self.counts[name, result]:9,}" for result in results))
        return "\n".join(lines)
