"""The tables of parameters agree with the signatures, the docstrings and the manual."""

import doctest
import inspect
import typing

import pytest

import gpuboost
from gpuboost.estimators.base import SAVEABLE_KINDS
from gpuboost.parameters.ranges import Choice, Range
from tools.parameter_docs import make_files


def list_literals(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return set().union(*map(list_literals, typing.get_args(annotation)))


@pytest.mark.parametrize("kind", SAVEABLE_KINDS.values(), ids=SAVEABLE_KINDS)
def test_each_default_is_in_range_and_each_choice_is_a_literal_type(kind):
    for name, declared in inspect.signature(kind).parameters.items():
        allowed = kind._parameter_table[name].allowed
        choices = allowed.values if isinstance(allowed, Choice) else allowed.also if isinstance(allowed, Range) else ()
        assert allowed.contains(declared.default), name
        assert list_literals(declared.annotation) == {each for each in choices if isinstance(each, str)}, name


def test_docstrings_and_pages_are_written_from_the_tables():
    assert [path.name for path, text in make_files().items() if path.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize("name", gpuboost.__all__)
def test_each_public_name_has_parameters_and_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(gpuboost, name)
    assert "Parameters\n---" in inspect.getdoc(public) or not inspect.signature(public).parameters
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 1 and not failed
