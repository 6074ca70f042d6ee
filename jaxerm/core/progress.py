"""The progress bar of a long direct call."""

import sys
import warnings
from typing import Any


def progress_bar(total: int | None, description: str, progress: bool | None) -> Any:
    """A tqdm bar. With `progress=None` it appears only on a terminal or in a notebook, and only after a second."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a notebook without ipywidgets gets the text bar, which is no cause for alarm
        from tqdm.auto import tqdm  # slow to import, and a short call never needs it

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if progress is None else progress
    return tqdm(total=total, desc=description, disable=not shown, delay=1 if progress is None else 0, leave=False)
