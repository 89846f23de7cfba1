"""The records that a benchmark run produces, and their JSON form."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

STARTUP = "startup"


def save_json(content: Any, path: Path) -> None:
    draft = path.with_suffix(".draft")  # A process that is killed must not leave half a file.
    draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    draft.replace(path)


@dataclass
class Entry:
    """One library on one workload. ``samples`` holds each measure's value from each process."""

    workload: str
    library: str
    device: str
    input: str = "host"
    samples: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None
    threads: int | None = None  # if fewer than the run's

    def describe(self) -> str:
        threads = "" if self.threads is None else f", threads={self.threads}"
        return f"{self.workload}: {self.library} on {self.device}, {self.input} input{threads}"

    def add(self, measures: dict[str, float]) -> None:
        for measure, value in measures.items():
            self.samples.setdefault(measure, []).append(value)

    def median(self, measure: str) -> float | None:
        """Return None for a measure that was not taken, and for every measure once a process has failed."""
        if self.error is not None or measure not in self.samples:
            return None
        return statistics.median(self.samples[measure])


@dataclass
class Results:
    device: str
    quick: bool
    environment: dict[str, str]
    versions: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    emulated: bool = False  # then its times mean nothing

    def select(self, workload: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.workload == workload]

    def find(self, workload: str, library: str, input: str = "host") -> Entry | None:
        """Return the entry of a library, wherever it ran, for one kind of input. That with all threads is first."""
        return next(
            (entry for entry in self.select(workload) if (entry.library, entry.input) == (library, input)), None
        )

    def save(self, path: Path) -> None:
        save_json(asdict(self), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text(encoding="utf-8"))
        return cls(**fields | {"entries": [Entry(**entry) for entry in fields["entries"]]})
