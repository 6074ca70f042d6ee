"""Fresh processes: no contestant inherits compiled code or spinning threads, and a slow one can be stopped."""

import multiprocessing
import signal
from contextlib import contextmanager


class GaveUp(Exception):
    """A contestant cannot win, for the reason given."""


class Crashed(Exception):
    """A contestant raised an error or died. Its traceback is on stderr."""


@contextmanager
def time_limit(seconds):
    """Ends the process when time is up: native code cannot be interrupted any other way."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _serve(pipe, function, args):
    try:
        pipe.send(function(*args))
    except GaveUp as reason:
        pipe.send(reason)


def isolated(function, *args):
    """function(*args), computed in a new process."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, function, args))
    process.start()
    theirs.close()
    try:
        result = ours.recv()
    except EOFError:
        process.join()
        late = process.exitcode == -signal.SIGALRM
        result = GaveUp("out of time") if late else Crashed(f"exit code {process.exitcode}")
    process.join()
    if isinstance(result, Exception):
        raise result
    return result
