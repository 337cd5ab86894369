"""A phase's `matrix` and `repeat`: checking them, and listing the cells."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from fansup.common.text import one_line
from fansup.core.cells import cell_name, label
from fansup.plan import schema
from fansup.plan.jobs.job import ErrorAt
from fansup.plan.templates.template import Context
from fansup.plan.variables import plain

Cell = dict[str, Any]


class Matrix:
    def __init__(self, spec: schema.PhaseSpec, error_at: ErrorAt) -> None:
        self.values: dict[str, list[Any]] = plain(spec.matrix or {})
        self.repeat = spec.repeat or 1
        self.is_used = spec.matrix is not None or spec.repeat is not None
        self._error_at = error_at
        if spec.matrix == {}:
            raise error_at(
                "matrix", 'it is empty. Write lists by name, as in { model = ["opus", "sonnet"] }.'
            )
        for name, values in self.values.items():
            self._check(name, values)
        self.size = math.prod(map(len, self.values.values())) * self.repeat
        """How many units each item has."""
        if self.size > schema.MOST_UNITS:
            raise error_at("matrix", f"with every combination and repeat, {schema.TOO_MANY}")

    def _check(self, name: str, values: object) -> None:
        key = f"matrix.{name}"
        if not re.fullmatch(r"[^\W\d]\w*", name):
            raise self._error_at(
                "matrix", f'a template cannot name "{one_line(name, 60)}". Use letters, digits and _.'
            )
        if not isinstance(values, list):
            raise self._error_at(key, "write a list of values, in square brackets.")
        if not values:
            raise self._error_at(key, "the list is empty, so there would be no unit. Add a value.")
        text, count = Counter(map(label, values)).most_common(1)[0]
        if count > 1 and len({repr(value) for value in values if label(value) == text}) > 1:
            raise self._error_at(key, f'two values would both go by "{one_line(text, 60)}". Rename one.')
        if count > 1:
            raise self._error_at(
                key, f'"{one_line(text, 60)}" is there twice. Remove one; `repeat` runs a cell again.'
            )
        if any("\0" in label(value) for value in values):
            raise self._error_at(key, "a value holds a NUL, which no process can be given.")

    def warnings(self, written: str) -> Iterator[tuple[str, str]]:
        """TOML reads a version such as 3.10 as the number 3.1. `written` is the text of the plan."""
        for name, values in self.values.items():
            for number in (value for value in values if isinstance(value, float) and value % 1):
                if found := re.search(rf"[\[,]\s*({re.escape(str(number))}0+)\s*[,\]#]", written):
                    yield (
                        f"matrix.{name}",
                        f'{found[1]} is read as {number}. If it is a version, write "{found[1]}".',
                    )

    @cached_property
    def first_cell(self) -> Cell:
        return {name: values[0] for name, values in self.values.items()}

    @cached_property
    def cells(self) -> list[tuple[str, Cell | None]]:
        """Each cell, after what it adds to an id. A phase without a matrix has one cell, which is None."""
        cells = (
            dict(zip(self.values, values, strict=True)) for values in itertools.product(*self.values.values())
        )
        return [(f"@{cell_name(cell)}", cell) for cell in cells] if self.values else [("", None)]

    def context(self, cell: Cell | None, repeat: int) -> Context:
        """A stored unit may be from before the phase had a matrix."""
        return {"matrix": cell or {}, "repeat": repeat} if self.is_used else {}

    def check_use(self, used: Iterable[str]) -> None:
        """Cells that differ in a name which no template reads would do the same work, at a cost."""
        if name := min(self.values.keys() - set(used), default=None):
            key = name if name in ("model", "agent") else None
            example = (
                f'{key} = "{{{{ matrix.{name} }}}}"'
                if key
                else f"{{{{ matrix.{name} }}}} to the prompt or `env`"
            )
            raise self._error_at(
                f"matrix.{name}",
                f"no template uses it for the work, so its cells would be alike. Add {example}.",
            )
