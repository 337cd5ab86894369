"""What the cockpit reads from the run's folder. An unreadable journal never crashes the cockpit."""

from contextlib import ExitStack, suppress

from fansup.common.errors import UserError
from fansup.common.json_codec import as_text
from fansup.common.masking import learn, mask
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.journal.rows import Attempt

LONGEST_TEXT = 200_000
_PREVIEW = 200
_KEPT_PREVIEWS = 2000


class JournalReader:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._journal: Journal | None = None
        self._closing = ExitStack()
        self._previews: dict[tuple[str, float | None], str] = {}

    def _open(self) -> Journal:
        if self._journal is None:
            self._journal = self._closing.enter_context(Journal.read(self.folder))
            learn(self._journal.get("vars", dict[str, str]) or {})
        return self._journal

    def close(self) -> None:
        self._closing.close()
        self._journal = None

    def attempts(self, id: str) -> list[Attempt]:
        with suppress(UserError):
            return self._open().attempts(id)
        return []

    def result(self, id: str, most: int = LONGEST_TEXT, indent: int = 2) -> str | None:
        try:
            result = self._open().result(id, most + 1)
        except UserError as error:
            return str(error)
        if result is None:
            return None
        text = as_text(result, indent)
        return text if len(text) <= most else f"{text[:most]}\n… `fansup results` prints all of it."

    def result_preview(self, unit: Unit) -> str:
        """The start of a done unit's result."""
        key = unit.id, unit.times.ended_at
        if key not in self._previews:
            if (result := self.result(unit.id, 2 * _PREVIEW, indent=0)) is None:
                return ""
            if len(self._previews) >= _KEPT_PREVIEWS:
                self._previews.clear()
            self._previews[key] = one_line(" ".join(result.split()), _PREVIEW)
        return self._previews[key]

    def prompt(self, id: str, attempt: int) -> str:
        path = self.folder.step(id, attempt) / "prompt"
        with suppress(UserError):
            self._open()  # The journal has the variables that are to be masked.
        with suppress(OSError), path.open("rb") as file:
            text = mask(file.read(LONGEST_TEXT).decode(errors="replace"))
            return f"{text}\n… The rest is in {path}" if file.read(1) else text
        return ""
