"""The round trips' own checks can fail."""

import inspect

import pytest

import gpuboost
from gpuboost.parameters.ranges import Choice, Form, Parameter
from tests.round_trip.cases import draw_case
from tests.round_trip.census import list_drawn, list_wanted
from tests.round_trip.refusals import Refusal, may_refuse


def add_parameter(monkeypatch, allowed):
    kind = gpuboost.DecisionTreeRegressor
    signature = inspect.signature(kind)
    added = inspect.Parameter("colour", inspect.Parameter.KEYWORD_ONLY, default="red")
    parameters = [*signature.parameters.values(), added]
    monkeypatch.setattr(kind, "__signature__", signature.replace(parameters=parameters), raising=False)
    monkeypatch.setattr(kind, "_parameter_table", kind._parameter_table | {"colour": Parameter(allowed, "")})


def test_a_new_choice_is_wanted_and_drawn(monkeypatch):
    add_parameter(monkeypatch, Choice(("red", "green")))
    assert "DecisionTree(colour='green')" in list_wanted()
    assert any("DecisionTree(colour='green')" in list_drawn(draw_case(seed)) for seed in range(400))


def test_a_new_form_is_an_error_that_names_it(monkeypatch):
    add_parameter(monkeypatch, Form("a colour"))
    with pytest.raises(AssertionError, match="colour is a Form"):
        list_wanted()


def test_only_an_error_of_gpuboost_that_names_a_part_of_the_case_is_a_refusal():
    case = next(
        case for case in map(draw_case, range(400)) if "max_depth" in case.options and "gamma" not in case.options
    )
    with pytest.raises(Refusal) as caught, may_refuse(case):
        case.fit(case.make(max_depth=-5))
    assert caught.value.causes[0] == "max_depth"
    with pytest.raises(ValueError, match="gamma must be"), may_refuse(case):
        case.fit(gpuboost.GradientBoostingRegressor(gamma=-1))
    with pytest.raises(ValueError, match="max_depth"), may_refuse(case):
        int("max_depth")
