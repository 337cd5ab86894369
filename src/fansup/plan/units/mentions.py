"""What an item says that it comes after, and which items it means by that."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from fansup.common.field_names import field_name
from fansup.plan.items.checklists import BULLET, Task
from fansup.plan.templates.jinja import as_text

ABSENT: Any = object()
USUAL_FIELDS = (
    *("dependencies", "depends_on", "dependsOn", "depends on", "deps", "needs", "after"),
    *("blocked_by", "blockedBy", "blocked by", "prerequisites", "requires"),
)
_BULLET = re.compile(rf"^\s*{BULLET}\s+")
_DECORATION = " \t*_`\"'#.[]"
_NOTHING = frozenset({"", "-", "–", "—", "none", "nothing", "n/a"})


def listed(item: object, field: str) -> Any:
    """The value of a field, or `ABSENT`. A task of a checklist says `FIELD: …` in its body."""
    record = item.item if isinstance(item, Task) else item
    if not isinstance(record, dict):
        return ABSENT
    for key in field, _field_name(field):
        if key in record:
            return record[key]
    body = record.get("body")
    return "\n".join(found) if isinstance(body, str) and (found := [*_lines(body, field)]) else ABSENT


_field_name = lru_cache(maxsize=64)(field_name)


def _lines(body: str, field: str) -> Iterator[str]:
    """The rest of each line that begins with the field's name, and the lines that carry it on."""
    label = rf"^([ \t]*+)({BULLET}[ \t])?[-*+_# \t]*+{re.escape(field)}[*_]*:[*_]*(.*)"
    for found in re.finditer(label, body, re.MULTILINE | re.IGNORECASE):
        yield (last := found[3].strip())
        is_list, indent = not last, len(found[1].expandtabs(4))
        for line in filter(str.strip, body[found.end() :].expandtabs(4).split("\n")):
            depth, is_bullet = len(line) - len(line.lstrip()) - indent, bool(_BULLET.match(line))
            is_under = depth > 0 or (depth == 0 and is_bullet and not found[2])
            if not ((is_list and is_under) or (last.endswith((",", ";")) and not is_bullet)):
                break
            yield (last := line.strip())


class Ids:
    """The names of all the items of one file or result, including those that get no unit."""

    def __init__(self, items: Mapping[str, object]) -> None:
        self._items = items

    def meant(self, value: object, own: str) -> Iterator[str]:
        """The id that each part of a value stands for, or the part itself where none fits."""
        if isinstance(value, list):
            parts: Iterator[str] = (as_text(part) for part in value if part is not None)
        else:
            parts = iter(()) if value is None else self._split(as_text(value), "\n;,")
        for part in parts:
            if (id := self.find(part)) is None:
                if part.strip(_DECORATION).lower() not in _NOTHING:
                    yield part
            elif id != own or part == own:  # A task need not wait for a sub-task of its own.
                yield id

    def find(self, text: str) -> str | None:
        if text in self._items:
            return text
        bare = text.strip(_DECORATION)
        if bare in self._items:
            return bare
        if bare in self._by_number:
            return self._by_number[bare]
        # Task Master and Kiro write 3.2 for a sub-task, which is done as a part of task 3.
        parent, _, rest = bare.partition(".")
        if not rest.replace(".", "").isdecimal():
            return None
        record = self._items.get(parent)
        return parent if isinstance(record, dict) and record.get("subtasks") else self._by_number.get(parent)

    @cached_property
    def _by_number(self) -> dict[str, str]:
        tasks = self._items.items()
        return {task.number: id for id, task in tasks if isinstance(task, Task) and task.number}

    def _split(self, text: str, separators: str) -> Iterator[str]:
        """Text, such as a table's cell, is split only where it is not an id as it stands."""
        if self.find(text) is not None:
            yield text
        elif (unlisted := _BULLET.sub("", text, count=1)) != text and "\n" not in text:
            yield from self._split(unlisted, separators)
        elif separators:
            for part in text.split(separators[0]):
                yield from self._split(part.strip(), separators[1:])
        elif all(self.find(word) is not None for word in text.split()):
            yield from text.split()
        else:
            yield text
