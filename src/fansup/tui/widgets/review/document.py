"""A unit's work as one text to scroll through: why it is blocked, its answer, its files and its diff."""

from fansup.common.text import one_line, plural
from fansup.core.model import Unit
from fansup.core.states import Reason, State
from fansup.tui.render.format import WARNED
from fansup.tui.render.remedies import remedy_for, warnings
from fansup.tui.render.spans import Line, Span, fill, restyled, spread, squeeze, wrap
from fansup.tui.review.changes import Changes, FileChange
from fansup.tui.review.patch import Kind, Patch, PatchLine
from fansup.tui.state import UiState

_SIGNS = {Kind.ADDED: ("+", "done"), Kind.REMOVED: ("-", "failed"), Kind.CONTEXT: (" ", "")}
_STATUSES = {"A": "new", "D": "deleted", "R": "renamed"}
_GUTTER = 5


def preamble(ui: UiState, unit: Unit, refusal: str, width: int) -> list[Line]:
    lines = wrap(refusal, width, "failed", Span("Refused: ", "failed bold")) if refusal else []
    if unit.state is State.BLOCKED:
        lines += wrap(unit.error or "", width, "blocked", Span(f"{unit.reason}: ", "blocked bold"))
        if unit.reason is not Reason.APPROVAL:  # For that, the footer has the keys.
            lines += wrap(remedy_for(unit, ui.keys, ui.live), width, "muted")
    elif unit.state is State.FAILED:
        lines += wrap(unit.error or "", width, "failed", Span("failed: ", "failed bold"))
    return lines + warnings(unit, width)


def answer(ui: UiState, unit: Unit, width: int, most: int | None) -> list[Line]:
    """Lay out the answer, or only its first `most` lines."""
    text = (ui.journal.result(unit.id) or "").strip("\n")
    if not text or (unit.state is State.BLOCKED and text == unit.error):
        return [] if text or unit.checkout.branch else [[Span("It has no answer.", "muted")]]
    lines = wrap(text[: most and (most + 1) * width], width, lead=Span("◆ ", "done"))
    if most and len(lines) > most:
        return [*lines[: most - 1], [Span("  … ", "muted"), *ui.hint("raw", "shows the whole answer")]]
    return lines


def file_list(changes: Changes, width: int, most: int) -> list[Line]:
    """List up to `most` files, and beyond that every test that was cut."""
    shown = [file for number, file in enumerate(changes.files) if number < most or file.harm_to_tests]
    lines = [_file(file, width) for file in shown]
    if most and (more := len(changes.files) - len(shown)):
        lines.append([Span(f"and {plural(more, 'more file')}", "muted")])
    return lines


def _file(file: FileChange, width: int, style: str = "") -> Line:
    harm = file.harm_to_tests
    note = (
        Span(f"{WARNED} {harm}", "failed loud bold")
        if harm
        else Span(_STATUSES.get(file.status, ""), "muted")
    )
    right = [note, Span(f"{f'+{file.added:,}':>8}", "done"), Span(f"{f'-{file.removed:,}':>8}", "failed")]
    name = squeeze(one_line(file.path), width - len(note.text) - 18, keep_head=False)
    return spread([Span(name, "failed bold" if harm else style)], right, width)


class Document:
    """The lines before the diff are laid out already. A line of the diff is laid out when it is asked for."""

    def __init__(self, head: list[Line], patch: Patch, changes: Changes, width: int) -> None:
        self._head, self._patch, self._width = head, patch, width
        self._files = {file.path: file for file in changes.files}
        self.file_starts = [len(head) + start for start in patch.file_starts]

    def __len__(self) -> int:
        return len(self._head) + len(self._patch.lines)

    def name_at(self, file_start: int) -> str:
        return self._patch.lines[file_start - len(self._head)].text

    def rows(self, number: int) -> list[Line]:
        """Return the rows of the screen that one line takes."""
        if number < len(self._head):
            return [self._head[number]]
        return self._diff_rows(self._patch.lines[number - len(self._head)])

    def _diff_rows(self, line: PatchLine) -> list[Line]:
        width = self._width
        if line.kind is Kind.FILE:
            file = self._files.get(line.text)
            title = _file(file, width, "bold") if file else fill([Span(one_line(line.text), "bold")], width)
            return [restyled(title, "bar")]
        if line.kind is Kind.HUNK:
            return [[Span(one_line(line.text, width), "accent")]]
        if line.kind is Kind.NOTE:
            return wrap(line.text, width, "muted")
        sign, style = _SIGNS[line.kind]
        rows = wrap(line.text, width - _GUTTER - 2, style)
        return [
            [Span(f"{'' if y else line.number or '':>{_GUTTER}} ", "muted"), Span(sign, style), *row]
            for y, row in enumerate(rows)
        ]
