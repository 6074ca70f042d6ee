"""One row of the table."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.contestant import Contestant
from benchmarks.data import Data
from benchmarks.task import Task


@dataclass(frozen=True)
class Case:
    title: str
    task: Callable[[Data], Task]
    contestant: Contestant
    rivals: list[Contestant]
    target: str = ""  # for the fastest rival's time over ours, unless it has a unit
    reference: Contestant | None = None  # who finds the optimum, if not the first rival

    @property
    def judge(self):
        return self.reference or self.rivals[0]
