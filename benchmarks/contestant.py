"""One way of doing a task with one library."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contestant:
    """Both calls take (task, **options), and `tol=` too unless the library's default is wanted."""

    name: str
    module: str  # imported before the clock starts
    solve: Callable | None  # gives the answer that the task judges; None if there is nothing to judge
    work: Callable | None = None  # what is timed, where that is more than `solve`, at the tolerance that `solve` needs
    options: dict = field(default_factory=dict)
    order: str = "F"  # the memory order in which it likes X
    loose: float = 1e-2  # where the search for a tolerance starts
    tight: float = 1e-10  # the tolerance at which its answer can serve as the optimum

    @property
    def package(self):
        return self.module.partition(".")[0]

    @property
    def ours(self):
        return self.package == "jaxerm"
