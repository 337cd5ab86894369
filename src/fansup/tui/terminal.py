"""Outliving the terminal.

When a terminal hangs up, Textual's writer thread dies of the error, and the app then blocks for good on that
thread's queue. So writes are allowed to fail here, and the app asks `hung_up` on every frame.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

from textual.drivers.linux_driver import LinuxDriver

_HANDLED = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)


class _Forgiving:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


class Driver(LinuxDriver):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Textual draws on standard error, which may be a log file while standard output is the terminal.
        stream = sys.__stderr__ if os.isatty(2) else sys.__stdout__
        self._file = cast(Any, _Forgiving(cast(TextIO, stream)))

    def run_input_thread(self) -> None:
        try:
            super().run_input_thread()
        except OSError:
            if os.isatty(self.fileno):
                raise


class Terminal:
    def __init__(self) -> None:
        self._descriptors = [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]

    @property
    def hung_up(self) -> bool:
        return not all(map(os.isatty, self._descriptors))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Lend the terminal to the app. Afterwards, restore the signal handlers and make printing safe."""
        handlers = {number: signal.getsignal(number) for number in _HANDLED}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
            if self.hung_up:
                # The kernel and the shell each send a hang-up, and the second may be still to come.
                signal.signal(signal.SIGHUP, signal.SIG_IGN)
                with open(os.devnull, "r+b") as nowhere:
                    for descriptor in self._descriptors:
                        os.dup2(nowhere.fileno(), descriptor)
