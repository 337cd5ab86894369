"""The diff of the selected unit. Git runs in a thread, so that it never delays a key press."""

import math
import time
from collections.abc import Callable
from threading import Thread

from fansup.common.errors import UserError
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.tui.journal_reader import LONGEST_TEXT

_FRESH_FOR = 3.0
"""How long the diff of a running unit is shown before it is read again."""


class Diffs:
    def __init__(self, read: Callable[[Unit], str]) -> None:
        self._read = read
        self._known: tuple[tuple[object, ...], float, str] = ("",), -math.inf, ""
        self._thread = Thread()
        self.has_news = False

    def of(self, unit: Unit) -> str | None:
        """Returns None until the unit's diff has been read."""
        (known, at, text), stamp = self._known, (unit.id, unit.state, unit.checkout.head)
        is_stale = known != stamp or (unit.state is State.RUNNING and time.monotonic() > at + _FRESH_FOR)
        if is_stale and not self._thread.is_alive():
            self._thread = Thread(target=self._fetch, args=(unit, stamp), daemon=True)
            self._thread.start()
        return text if known[0] == unit.id else None

    def _fetch(self, unit: Unit, stamp: tuple[object, ...]) -> None:
        try:
            text = self._read(unit)
        except (UserError, OSError) as error:
            text = f"It cannot be shown: {error}"
        if len(text) > LONGEST_TEXT:
            text = f"{text[:LONGEST_TEXT]}\n… `fansup diff` prints all of it."
        self._known, self.has_news = (stamp, time.monotonic(), text), True
