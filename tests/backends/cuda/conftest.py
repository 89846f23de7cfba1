"""Seeing which path a fit takes, on any GPU."""

from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from gpuboost.backends.cuda.growth.boosting import CudaGrowth
from gpuboost.backends.cuda.runtime.launcher import Launcher


@dataclass
class Seen:
    # By kernel, the blocks and threads of each launch. One that a fit repeats is listed once.
    grids: defaultdict = field(default_factory=lambda: defaultdict(list))
    plan: object = None  # of the last fit
    tables: list = field(default_factory=list)  # the nodes, each time they were read


@pytest.fixture
def seen(monkeypatch):
    seen, bind, unpack = Seen(), Launcher.bind, CudaGrowth._unpack

    def note_grid(launcher, name, *arguments):
        bound = bind(launcher, name, *arguments)
        seen.grids[name].append(bound.args[1:3])
        return bound

    def note_nodes(growth, *report):
        grown = unpack(growth, *report)
        seen.plan = growth._plan
        seen.tables.append(grown.nodes.copy())
        return grown

    monkeypatch.setattr(Launcher, "bind", note_grid)
    monkeypatch.setattr(CudaGrowth, "_unpack", note_nodes)
    return seen
