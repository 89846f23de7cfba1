"""Choosing among the levels of x86-64. `make check-pythons` also runs the wheel on older CPUs, under qemu."""

import pytest
from llvmlite import binding

from gpuboost.native.levels import PROBE, choose_level, read_features
from gpuboost.native.loading import open_library
from gpuboost.native.platforms import HOST

V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
V3 = V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
V4 = V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


@pytest.fixture(autouse=True)
def _any_level(monkeypatch):
    monkeypatch.delenv("GPUBOOST_CPU_LEVEL", raising=False)


@pytest.mark.skipif(not HOST.is_x86, reason="needs an x86-64 CPU")
def test_the_probe_finds_what_llvm_finds():
    found = binding.get_host_cpu_features()
    assert read_features(open_library(PROBE)) == {name for name in V4 if found[name]}


class Probe:
    """A CPU that sets every bit in the leaves that it knows, and in its answers to the others."""

    def __init__(self, last_leaf=7, xcr0=0xFF):
        self.last_leaf, self.xgetbv = last_leaf, lambda: xcr0

    def cpuid(self, leaf, registers):
        registers[:] = [self.last_leaf if leaf.value == 0 else 2**32 - 1] + [2**32 - 1] * 3


@pytest.mark.parametrize(
    ("probe", "best"),
    [(Probe(), "v4"), (Probe(xcr0=0b111), "v3"), (Probe(xcr0=0b11), "v2"), (Probe(last_leaf=6), "v2")],
)
def test_a_feature_counts_only_if_the_cpu_knows_its_leaf_and_the_system_saves_its_registers(probe, best):
    assert choose_level(read_features(probe)) == f"x86-64-{best}"


@pytest.mark.parametrize(("features", "best"), [(V4, "v4"), (V4 - {"avx512vl"}, "v3"), (V4 - {"movbe"}, "v2")])
def test_a_level_needs_every_feature_of_it_and_of_those_below(features, best):
    assert choose_level(features) == f"x86-64-{best}"


def test_a_cpu_below_the_lowest_level_is_told_what_it_lacks():
    with pytest.raises(RuntimeError, match=r"needs a CPU of level x86-64-v2 or higher, but this one lacks popcnt\."):
        choose_level(V4 - {"popcnt"})


@pytest.mark.parametrize(("features", "highest", "best"), [(V4, "v2", "v2"), (V4, "v3", "v3"), (V3, "v4", "v3")])
def test_the_level_can_be_lowered_but_not_raised(features, highest, best, monkeypatch):
    monkeypatch.setenv("GPUBOOST_CPU_LEVEL", f"x86-64-{highest}")
    assert choose_level(features) == f"x86-64-{best}"


def test_a_misspelt_level_is_refused(monkeypatch):
    monkeypatch.setenv("GPUBOOST_CPU_LEVEL", "avx2")
    with pytest.raises(ValueError, match="'avx2', but must be one of x86-64-v2, x86-64-v3, x86-64-v4"):
        choose_level(V4)
