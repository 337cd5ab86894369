"""The tasks of a Markdown checklist.

A box at the top level is a task, and what is indented under it is its body. Kiro and spec-kit number their
tasks, so a numbered box is also a task where it is nested under no open one, or is marked as begun.
Any other box that is not ticked, and is in no open task's body, is named in a warning.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fansup.common.encoding import Warn
from fansup.common.text import some_of
from fansup.plan.items.tables import refuse_too_many

BULLET = r"(?:[-*+]|\d{1,9}[.)])"
_CHECKBOX = re.compile(rf"^ {{0,3}}{BULLET}[ \t]+\[[ xX]\]\s", re.MULTILINE)
_TASK = re.compile(
    rf"(?P<indent>[ \t]*+){BULLET}[ \t]+\[(?P<mark>[ \xa0xX~/-])\](?P<star>\\?\*)?[ \t\xa0]+(?P<title>\S.*)"
)
_MEANT_AS_TASK = re.compile(rf"[\s>]*+(?:{BULLET}|[•–—])?\s*+\[\s*+[^\s\]]?\s*+\](?![(\[:])\s*\S")
_OPEN_BOX = re.compile(rf"(?:[\s>#|*_•–—]|{BULLET})*+\[\s*+[^\s\]xXP\d]?\s*+\](?![(\[:])|\s*+\|.*\|\s*+\[ \]")
"""spec-kit explains its [P] in a list, and a digit in brackets is a footnote. Neither is a box."""
_NUMBER = re.compile(r"[*_`\[]*+(T\d{3,}[a-z]?|\d+(?:\.\d+)+|\d+(?=\.))(?![^\W_])")
_PARALLEL = re.compile(r"\S+(?:\s+[*`]*\[[^\]]*\][*`]*)*?\s+[*`]*\[P\]")
_DEPENDS_ON = re.compile(r"\bdepends on:?((?:[\s,&*`]|\band\b|T\d+[a-z]?|[-–])++)", re.IGNORECASE)
_BY_KIRO = re.compile(r"^[ \t]*+[-*] +[_*]Requirements:|^# Implementation Plan\b", re.MULTILINE)
_CLOSED_FENCE = re.compile(r"[\s>]*+(?:```|~~~)")


@dataclass
class Task:
    title: str
    body: str
    section: str
    number: str | None
    """Such as `T012` or `2.1`."""
    is_ticked: bool
    """A ticked task gets no unit, but others may depend on it."""
    is_optional: bool
    is_by_a_tool: bool = False
    """Kiro or spec-kit wrote the file, and both mean its tasks to be done from the top."""
    was_skipped: bool = False
    had_less_body: bool = False
    """These two say how the first releases read the task."""

    @property
    def item(self) -> dict[str, Any]:
        """A unit's definition may print this whole, so it can gain no field."""
        return {"title": self.title, "body": self.body, "section": self.section}

    @property
    def fields(self) -> dict[str, Any]:
        """What the expressions of `for_each` see."""
        return self.item | {"optional": self.is_optional, "depends_on": self.depends_on}

    @property
    def is_parallel(self) -> bool:
        return bool(_PARALLEL.match(self.title))

    @property
    def depends_on(self) -> list[str]:
        """The numbers in spec-kit's "(depends on T012, T014-T016)"."""
        numbers, listed = [], " ".join(_DEPENDS_ON.findall(f"{self.title}\n{self.body}"))
        for first, last in re.findall(r"T(\d+[a-z]?)(?:\s*[-–]\s*T(\d{1,4})\b)?", listed):
            span = range(int(first) + 1, int(last) + 1) if last and first.isdecimal() else ()
            numbers += [f"T{first}", *(f"T{number:0{len(first)}}" for number in span)]
        return numbers


def has_checkboxes(text: str) -> bool:
    return "] " in text and bool(_CHECKBOX.search(text))


def read_checklist(text: str, name: str, warn: Warn) -> Iterator[tuple[int, object]]:
    from markdown_it import MarkdownIt

    refuse_too_many(_CHECKBOX.finditer(text), name)
    tokens, lines = MarkdownIt("commonmark").disable("inline").parse(text), text.split("\n")
    tasks: dict[int, Task] = {}
    section, unread = "", set(range(len(lines)))
    for number, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        # Markdown reads the dashes that end front matter as the underline of a heading.
        if token.type == "heading_open" and not token.level and (start, lines[0]) != (1, "---"):
            section = tokens[number + 1].content
        elif token.type == "fence" or (token.type == "html_block" and token.content.startswith("<!--")):
            # One that is never closed runs to the end of the file, and hides the tasks there by mistake.
            if _CLOSED_FENCE.match(lines[end - 1]) if token.type == "fence" else "-->" in token.content:
                unread.difference_update(range(start, end))
        elif token.type == "list_item_open" and (read := _task(lines, start, end, section, token.level > 1)):
            task, end = read
            if token.level == 1 or start in unread:
                tasks[start + 1] = task
                unread.difference_update(range(start, start + 1 if task.is_ticked else end))
        elif token.type == "paragraph_open" and not token.level:
            # To Markdown, a "2. [ ] …" right under a line of prose only carries that prose on.
            for line in range(start + 1, end):
                if line in unread and (read := _task(lines, line, line + 1, section, is_nested=False)):
                    tasks[line + 1], read[0].was_skipped = read[0], True
                    unread.difference_update(range(line, read[1]))
    if missed := [str(number + 1) for number in sorted(unread) if _OPEN_BOX.match(lines[number])]:
        warn(
            f"{name} has checkboxes that are not run, in line {some_of(missed, 5)}. "
            'A task begins its line with "- [ ] ", outside any other list, quotation or code fence.'
        )
    numbers = {task.number for task in tasks.values() if task.number}
    if "T001" in numbers or (numbers and _BY_KIRO.search(text)):
        for task in tasks.values():
            task.is_by_a_tool = True
    return iter(tasks.items())


def _task(lines: list[str], start: int, end: int, section: str, is_nested: bool) -> tuple[Task, int] | None:
    """The task that a list item is, and the line after its body."""
    if not (found := _TASK.match(lines[start])):
        return None
    title, is_begun = found["title"].rstrip(), found["mark"] in "~/-"
    numbered = _NUMBER.match(title)
    # Outside Kiro's files, [-] and [~] as often mean that a task was given up.
    if ((is_nested or is_begun) and not numbered) or (is_begun and "~~" in title):
        return None
    # Markdown would read a mistyped task as a part of the one above it.
    strays = (
        n for n in range(start + 1, end) if not lines[n][:1].isspace() and _MEANT_AS_TASK.match(lines[n])
    )
    own = next(strays, end)
    whole = _end_of_indent(lines, end, len(found["indent"].expandtabs(4))) if own == end else own
    body = textwrap.dedent("\n".join(line.rstrip() for line in lines[start + 1 : whole])).strip("\n")
    task = Task(title, body, section, numbered and numbered[1], found["mark"] in "xX", bool(found["star"]))
    task.was_skipped, task.had_less_body = is_nested or is_begun or task.is_optional, whole > own
    return task, whole


def _end_of_indent(lines: list[str], end: int, indent: int) -> int:
    """Markdown ends "1. [ ] …" at a line that is indented by two, although it is meant to belong there."""
    for number in range(end, len(lines)):
        line = lines[number].expandtabs(4)
        if text := line.lstrip():
            if len(line) - len(text) <= indent or text.startswith("#") or _MEANT_AS_TASK.match(line):
                break
            end = number + 1
    return end
