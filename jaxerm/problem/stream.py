"""A risk whose rows arrive in batches."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxerm.data.checks import check_finite
from jaxerm.losses.base import Target
from jaxerm.problem.risk import Risk

_END = object()


class Stream(NamedTuple):
    """What `Risk.from_batches` makes. Nothing is read until it is minimised."""

    batches: Any
    options: dict[str, Any]

    @property
    def repeats(self) -> bool:
        """Whether it can be read more than once."""
        return not isinstance(self.batches, Iterator)

    def read(self) -> Iterator[Any]:
        """One pass. The next batch loads on another thread while the caller works on this one."""
        source = self.batches() if callable(self.batches) else self.batches
        if (
            not np.iterable(source)
            if isinstance(source, np.ndarray)
            else not (hasattr(source, "__iter__") or hasattr(source, "__getitem__"))
        ):
            raise ValueError(f"batches must be an iterable of (X, y), or a function that makes one, but is {source!r}.")
        source = iter(source)
        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(_load, source)
            while (batch := coming.result()) is not _END:
                coming = loader.submit(_load, source)
                yield batch

    def as_risk(self, batch: Any, like: Risk | None) -> Risk:
        """A batch as a risk. Later batches are `like` the first."""
        if not isinstance(batch, dict):
            raise ValueError(f"it must be (X, y), (X, y, weights) or a dict of those, but is a {type(batch).__name__}.")
        risk = Risk(**batch, **self.options, _partial=True) if like is None else like.on_rows(**batch)
        if like is None and risk.loss.target is Target.INDICES and self.options.get("classes") is None:
            raise ValueError("one batch need not hold every class. Pass them as Risk.from_batches(..., classes=...).")
        check_finite("X", risk.X)
        return risk


def _load(source: Iterator[Any]) -> Any:
    """The next batch's arrays, by name. They are copies, so a memory map is read now and a loader may reuse them."""
    batch = next(source, _END)
    if isinstance(batch, tuple | list) and 2 <= len(batch) <= 3:
        batch = dict(zip(("X", "y", "weights"), batch, strict=False))
    if isinstance(batch, Mapping) and {"X", "y"} <= set(batch) <= {"X", "y", "weights", "offset"}:
        return {name: value if hasattr(value, "columns") else np.asarray(value).copy() for name, value in batch.items()}
    return batch if batch is _END else (batch,)
