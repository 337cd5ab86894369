"""An agent's attempt as text to read: its prompt, what it said and ran, and its answer."""

import re
import textwrap
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import click

from fansup.agents.base import AgentEvent, Called, Noted, Reader, Returned, Said
from fansup.agents.registry import adapter_of, load_registry
from fansup.common.masking import mask
from fansup.common.text import escape_controls, excerpt, one_line
from fansup.core.choices import describe_agent
from fansup.core.model import Unit
from fansup.journal.rows import Attempt
from fansup.process.output import Lines

_RETURNED_LINES = 6
_ANY_LINE = re.compile(rb"^.+", re.MULTILINE)


class Transcript:
    def __init__(self, attempt: Attempt, reader: Reader, folder: Path) -> None:
        self._attempt, self._reader, self._lines = attempt, reader, Lines(folder / "stdout", _ANY_LINE)
        self._last_words: str | None = None
        """The latest text is held back. It is truncated, so the full answer replaces it if they match."""

    @classmethod
    def of(cls, attempt: Attempt, unit: Unit, folder: Path) -> Self | None:
        """Print the heading and the prompt. Returns None for a program whose output is text already."""
        adapter = adapter_of(load_registry(), attempt.agent, attempt.custom_agent)
        if not adapter.structured or adapter.prints_text:
            return None
        who = describe_agent(attempt.agent, attempt.model)
        earlier = " (--attempt N shows another)" if unit.attempts > 1 else ""
        _show(one_line(f"Attempt {attempt.number} of {unit.attempts}, by {who}{earlier}"))
        if (folder / "prompt").exists():
            prompt = (folder / "prompt").read_text("utf-8", "replace").rstrip("\n")
            _show(textwrap.indent(mask(prompt), "> ", lambda _: True) + "\n")
        return cls(attempt, adapter.reader(), folder)

    def copy(self, whole: bool = False) -> None:
        while True:
            for line in self._lines.read(whole):
                self._take(self._reader.feed(line, time.time()))
            if not self._lines.behind:
                return

    def _take(self, events: Iterable[AgentEvent]) -> None:
        for event in events:
            if isinstance(event, Said | Called | Returned | Noted):
                _show(self._last_words)
                self._last_words = event.text if isinstance(event, Said) else None
            match event:
                case Called(tool, detail):
                    _show(f"[{tool}] {detail}")
                case Returned(text, failed):
                    rows = text.split("\n")
                    if len(rows) > _RETURNED_LINES:
                        rows[_RETURNED_LINES - 1 :] = [f"… {len(rows) - _RETURNED_LINES + 1} more lines"]
                    _show("\n".join(f"  {'!' if failed else '|'} {one_line(row, 200)}" for row in rows))
                case Noted(text):
                    _show(f"! {text}")

    def end(self) -> None:
        self.copy(whole=True)
        answer = self._reader.result
        _show(None if answer and excerpt(answer) == self._last_words else self._last_words)
        _show(answer)
        if self._attempt.outcome not in (None, "done"):
            _show(one_line(f"! {self._attempt.outcome}: {self._attempt.evidence}".removesuffix(": ")))


def _show(text: str | None) -> None:
    if text:
        click.echo(escape_controls(text))
