"""Showing a fit's progress. Each function here passes on a trainer's rounds, and may draw a bar as they go by."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tqdm import tqdm

from gpuboost.boosting.monitoring import Round
from gpuboost.boosting.trainer import Trainer

ShowProgress = Callable[[Trainer, str], Iterable[Round]]  # the text is a title, such as "Boosting"


def show_nothing(trainer: Trainer, title: str) -> Iterable[Round]:
    return trainer


def show_bar(trainer: Trainer, title: str, stream: Any = None) -> Iterator[Round]:
    """Draw a bar of the rounds, with the metrics of the last table, on `stream` or else on stderr."""
    title = f"{title} on {', '.join(backend.name for backend in trainer.backends)}"
    with tqdm(desc=title, total=trainer.stopping.n_rounds, initial=trainer.n_rounds, unit="round", file=stream) as bar:
        for finished in trainer:
            for table, by_metric in list(trainer.monitor.history.items())[-1:]:
                bar.set_postfix({f"{table} {name}": values[-1] for name, values in by_metric.items()}, refresh=False)
            bar.update()
            yield finished


class SharedBar:
    """One bar for several fits, each of which moves it through a part of its length, which is `n_stages`."""

    def __init__(self, n_stages: int, is_shown: bool) -> None:
        self._bar = tqdm(
            total=n_stages, bar_format="{desc}: {percentage:3.0f}%|{bar}| [{elapsed}]", disable=not is_shown
        )
        self.set_title, self.close = self._bar.set_description_str, self._bar.close

    def move_to(self, stage: float) -> None:
        self._bar.update(stage - self._bar.n)

    def make_part(self, start: float, length: float) -> ShowProgress:
        """Return a way to show progress that moves this bar from `start` towards `start + length`."""

        def show(trainer: Trainer, title: str) -> Iterator[Round]:
            for finished in trainer:
                self.move_to(start + length * trainer.n_rounds / (trainer.stopping.n_rounds + 1))
                yield finished

        return show
