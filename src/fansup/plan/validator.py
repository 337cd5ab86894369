"""Asking `validator_worker` about a schema or an answer, within limits on time and memory.

A worker serves one request after another, and ends when this process does.
"""

import atexit
import select
import subprocess
import sys
import threading
from collections import deque
from contextlib import nullcontext, suppress
from signal import SIGPROF

import msgspec
import psutil

from fansup.plan.validator_worker import Question, Request

_MEMORY, _MEMORY_A_BYTE, _SECONDS_A_BYTE = 400 * 10**6, 50, 1e-6
_WATCH_EVERY_MS = 50

_idle: deque["_Worker"] = deque()
_turns = threading.BoundedSemaphore(2)
"""Two threads may ask at once, so that one slow answer holds up no other."""


class OverLimit(Exception):
    """The message says which limit, in words that follow the name of the work."""


def ask(question: Question, schema: bytes, answer: bytes, seconds: float) -> list[str]:
    """Both texts are JSON on one line. The limits grow with their size."""
    size = len(schema) + len(answer)
    request = Request(question, seconds + size * _SECONDS_A_BYTE, _MEMORY + size * _MEMORY_A_BYTE)
    with nullcontext() if is_on_the_loop() else _turns:
        worker = _idle_worker() or _Worker()
        try:
            faults = worker.ask(request, schema, answer)
        except BaseException:
            worker.end()
            raise
        _idle.append(worker)
    return faults


def is_on_the_loop() -> bool:
    """The supervisor's event loop runs in the main thread, so nothing else happens while that one waits."""
    return threading.current_thread() is threading.main_thread()


def _idle_worker() -> "_Worker | None":
    with suppress(IndexError):
        while not (worker := _idle.pop()).is_alive():
            worker.end()
        return worker
    return None


@atexit.register
def _end_idle_workers() -> None:
    while worker := _idle_worker():
        worker.end()


class _Worker:
    def __init__(self) -> None:
        # In a session of its own, the worker does not get the Ctrl-C that is meant for the supervisor.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fansup.plan.validator_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request, schema: bytes, answer: bytes) -> list[str]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):
            requests.writelines([msgspec.json.encode(request), b"\n", schema, b"\n", answer, b"\n"])
            requests.flush()
        waiting = select.poll()
        waiting.register(replies, select.POLLIN)
        while not waiting.poll(_WATCH_EVERY_MS):
            with suppress(psutil.Error):
                if psutil.Process(self._process.pid).memory_info().rss > request.memory:
                    self._process.kill()
        if (reply := replies.readline()).endswith(b"\n"):
            return msgspec.json.decode(reply, type=list[str])
        if self._process.wait() == -SIGPROF:
            raise OverLimit(f"takes over {request.seconds:.2g} s of processor time")
        raise OverLimit(f"ended the validator, which may use {request.memory // 10**6:,} MB of memory")

    def end(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
