"""The tasks of a Markdown checklist."""

import re
import textwrap
from collections.abc import Iterator

from fansup.common.encoding import Warn
from fansup.common.text import some_of
from fansup.plan.items.tables import refuse_too_many

_BULLET = r"(?:[-*+]|\d{1,9}[.)])"
_CHECKBOX = re.compile(rf"^ {{0,3}}{_BULLET}[ \t]+\[[ xX]\]\s", re.MULTILINE)
_TASK = re.compile(rf" {{0,3}}{_BULLET}[ \t]+\[(?P<mark>[ \xa0xX])\][ \t\xa0]+(?P<title>\S.*)")
_MEANT_AS_TASK = re.compile(rf"[\s>]*+(?:{_BULLET}|[•–—])?\s*+\[\s*+[^\s\]]?\s*+\](?![(\[:])\s*\S")


class Ticked(dict[str, str]):
    """A task that is done already. It gets no unit, but others may depend on it."""


def has_checkboxes(text: str) -> bool:
    return "] " in text and bool(_CHECKBOX.search(text))


def read_checklist(text: str, name: str, warn: Warn) -> Iterator[tuple[int, object]]:
    from markdown_it import MarkdownIt

    refuse_too_many(_CHECKBOX.finditer(text), name)
    tokens, lines = MarkdownIt("commonmark").disable("inline").parse(text), text.split("\n")
    section, unread = "", set(range(len(lines)))
    for number, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        # Markdown reads the dashes that end front matter as the underline of a heading.
        if token.type == "heading_open" and not token.level and (start, lines[0]) != (1, "---"):
            section = tokens[number + 1].content
        elif token.type == "fence" or (token.type == "html_block" and token.content.startswith("<!--")):
            unread.difference_update(range(start, end))
        elif token.type == "list_item_open" and token.level == 1 and (task := _TASK.match(lines[start])):
            body = _body(lines[start + 1 : end])
            record = {"title": task["title"].rstrip(), "body": body, "section": section}
            unread.difference_update(range(start, start + 1 + _own_lines(lines[start + 1 : end])))
            yield start + 1, Ticked(record) if task["mark"] in "xX" else record
    if missed := [str(number + 1) for number in sorted(unread) if _MEANT_AS_TASK.match(lines[number])]:
        warn(
            f"{name} has checkboxes that are not run, in line {some_of(missed, 5)}. "
            'A task begins its line with "- [ ] ", outside any other list or quotation.'
        )


def _own_lines(lines: list[str]) -> int:
    """Count a task's lines up to any mistyped task, which Markdown would read as a part of this one."""
    strays = (n for n, line in enumerate(lines) if not line[:1].isspace() and _MEANT_AS_TASK.match(line))
    return next(strays, len(lines))


def _body(lines: list[str]) -> str:
    own = (line.rstrip() for line in lines[: _own_lines(lines)])
    return textwrap.dedent("\n".join(own)).strip("\n")
