"""`map --print`: each result on standard output, as soon as all that come before it have ended."""

import os
import shutil
import signal
import sys
import threading
from collections import deque
from contextlib import suppress

from fansup.cli.output.log import run_headless
from fansup.common.errors import UserError
from fansup.common.text import escape_controls
from fansup.core.commands import Drain
from fansup.core.events import Event, RunStarted, UnitSettled
from fansup.core.model import Unit
from fansup.core.states import SETTLED, State
from fansup.engine.run.options import RunOptions
from fansup.ipc.client import Client
from fansup.journal.database import Journal


def run_piped(options: RunOptions, as_json: bool, ids: list[str]) -> int:
    printer = _InOrder(options, ids)
    try:
        code = run_headless(options, as_json, sys.stderr, printer.hear)
    finally:
        printer.finish()
    if isinstance(printer.error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    if printer.error:
        raise UserError(f"not all results could be printed: {printer.error}")
    return code


class _InOrder(threading.Thread):
    """This prints in a thread, so that a slow reader of the output never delays a unit."""

    def __init__(self, options: RunOptions, ids: list[str]) -> None:
        super().__init__(daemon=True)
        self._folder, self._ids = options.folder, deque(ids)
        self._news, self._is_over = threading.Event(), False
        self.error: Exception | None = None

    def hear(self, event: Event) -> None:
        """Wake the thread. Events arrive after their commit, so the journal already has the result."""
        if isinstance(event, RunStarted):
            self.start()
        if isinstance(event, RunStarted | UnitSettled):
            self._news.set()

    def finish(self) -> None:
        self._is_over = True
        self._news.set()
        if self.ident:
            self.join()

    def run(self) -> None:
        try:
            with Journal.read(self._folder) as journal:
                while self._ids and self._news.wait():
                    self._news.clear()
                    self._print_ended(journal, past_the_unfinished=self._is_over)
        except (OSError, UserError) as error:
            self.error = error
            # Nobody will read further results, so drain the run before it spends more.
            if not self._is_over and (client := Client.connect(self._folder.socket)):
                with client, suppress(UserError):
                    client.ask(Drain())

    def _print_ended(self, journal: Journal, past_the_unfinished: bool) -> None:
        while self._ids:
            unit = journal.unit(self._ids[0])
            if not (past_the_unfinished or (unit and unit.state in SETTLED)):
                break
            self._ids.popleft()
            if unit and unit.state is State.DONE:
                self._print(unit, journal)
        sys.stdout.buffer.flush()

    def _print(self, unit: Unit, journal: Journal) -> None:
        """A pipe gets a command's own bytes. Each result that is not empty ends in a line break."""
        out, printed = sys.stdout.buffer, self._folder.step(unit.id, unit.attempts) / "stdout"
        if unit.routing.agent == "command" and not (unit.work.by_hand or out.isatty()) and printed.exists():
            with printed.open("rb") as file:
                shutil.copyfileobj(file, out)
                if file.tell() and file.seek(-1, 1) >= 0 and file.read(1) != b"\n":
                    out.write(b"\n")
        elif text := journal.result(unit.id):
            out.write((escape_controls(text) if out.isatty() else text).removesuffix("\n").encode() + b"\n")
