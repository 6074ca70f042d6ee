"""`save` and `load`."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Iterator
from typing import Any, BinaryIO

from jaxerm.files import container, vocabulary
from jaxerm.files.container import FileError
from jaxerm.files.decode import Decoder
from jaxerm.files.encode import Encoder
from jaxerm.files.like import MissingCode

type Where = str | os.PathLike[str] | BinaryIO

_RESULTS = tuple(vocabulary.RESULTS.values())


def save(fit: Any, path: Where) -> None:
    """Write a `Fit`, or what `path`, `cross_validate`, `tune` or `bootstrap` returned, to a file or a binary stream.

    A file is replaced whole or not at all. It holds no code, so a fit with a function of yours loads with `like=`.

    >>> save(erm.minimize(erm.Risk([[0.0], [1.0]], [1.0, 3.0])), "line.erm")
    >>> load("line.erm").predict([[2.0]]).round(6).tolist()
    [5.0]
    """
    if not isinstance(fit, _RESULTS):
        kinds = ", ".join(vocabulary.RESULTS)
        raise ValueError(f"save(fit, path) takes one of {kinds}, but fit is a {type(fit).__name__}.")
    encoder = Encoder()
    header = {"content": encoder.encode(fit), "arrays": encoder.table}
    with _replacing(path) if isinstance(path, str | os.PathLike) else contextlib.nullcontext(path) as stream:
        container.write(stream, header, encoder.arrays)


def load(path: Where, *, like: Any = None) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code from the file is run.

    Args:
        path: a file, or a binary stream.
        like: needed if the fit has a function or class of yours. It is that, or anything that holds it: a model, a
            loss, a problem, a fit, or a tuple of these. A function must compute what the saved one did.

    Raises:
        FileError: a `ValueError`, if the file is damaged, is of another kind or is from a newer release.
    """
    named = isinstance(path, str | os.PathLike)
    name = repr(os.fspath(path)) if isinstance(path, str | os.PathLike) else "The stream"
    if not named and not hasattr(path, "readline"):
        raise ValueError(f"load takes a path or a binary stream, but got a {type(path).__name__}.")
    with open(path, "rb") if named else contextlib.nullcontext(path) as stream:  # type: ignore[arg-type]
        try:
            return _read(stream, like)
        except FileError as error:
            raise FileError(f"{name} {error}") from None
        except MissingCode as error:
            raise ValueError(f"{name} {error}") from None
        except OSError, MemoryError:
            raise
        except Exception as error:  # its checksum holds, so something other than `save` wrote it
            raise FileError(f"{name} does not hold a valid fit: {str(error)[:200]}. Save the fit again.") from error


def _read(stream: Any, like: Any) -> Any:
    version, header, arrays = container.read(stream)
    for old in range(version, container.FORMAT):
        vocabulary.MIGRATIONS[old](header, arrays)
    content = Decoder(header["arrays"], arrays, like).decode(header["content"])
    if not isinstance(content, _RESULTS):
        raise ValueError(f"it holds a {type(content).__name__}")
    return content


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once it is whole and on the disk."""
    target = pathlib.Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save {target.name!r} in.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{os.fspath(path)!r} is a folder or a device. Pass the name of a file, or an open stream.")
    draft = target.with_name(f".jaxerm-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
