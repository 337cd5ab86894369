"""A bound on the processor time of code that a user's input can make endless, such as a template."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class TooSlow(BaseException):
    """This derives from BaseException, so that a library's `except Exception` cannot swallow it."""


def _interrupt(*_: object) -> None:
    raise TooSlow


def _checked_at_each_call(deadline: float) -> Iterator[None]:
    """Check the thread's CPU time at each function call, since only the main thread can get a signal."""
    before = sys.getprofile()
    sys.setprofile(lambda *_: _interrupt() if time.thread_time() > deadline else None)
    try:
        yield
    finally:
        sys.setprofile(before)


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raise TooSlow inside the block once it has used this many seconds of CPU time."""
    if threading.current_thread() is not threading.main_thread():
        yield from _checked_at_each_call(time.thread_time() + seconds)
        return
    if signal.getsignal(signal.SIGPROF) is not _interrupt:
        signal.signal(signal.SIGPROF, _interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
