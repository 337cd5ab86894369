"""Which units of a phase come after which: by `for_each.after`, or by the order of a checklist."""

import graphlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import jinja2

from fansup.common.encoding import Warn
from fansup.common.field_names import field_name
from fansup.common.json_codec import decoder
from fansup.common.records import replace
from fansup.common.text import one_line, suggest
from fansup.core.model import Unit
from fansup.plan.items.checklists import Task
from fansup.plan.phase import AFTER, PhasePlan
from fansup.plan.templates.jinja import RECORD_METHODS, as_text
from fansup.plan.units.mentions import ABSENT, USUAL_FIELDS, Ids, listed

Graph = dict[str, list[str]]

_MOST_COMPARED = 2000
_decode: Callable[[str], object] = decoder()


def link(phase: PhasePlan, named: Mapping[str, Unit], items: Mapping[str, object], warn: Warn) -> list[Unit]:
    """Give each unit its `after` and its `chain`.

    `named` has the units by the names that the items use. `items` has every item, with a unit or without.
    """
    graph = _Linker(phase, named, items, warn).graph() if named else None
    if graph is None:
        return list(named.values())
    phase.has_dependencies, chains = True, _chains(phase, graph)
    return [
        replace(unit, after=tuple(named[other].id for other in graph[name]), chain=chains[name])
        for name, unit in named.items()
    ]


class _NoneListed(jinja2.ChainableUndefined):
    """This stands for a field that an item leaves out, as beads does where there is no dependency."""

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


@dataclass
class _Linker:
    phase: PhasePlan
    named: Mapping[str, Unit]
    items: Mapping[str, object]
    warn: Warn

    def graph(self) -> Graph | None:
        field = self.phase.for_each.after if self.phase.for_each else None
        for name in self.named if field else ():
            if not isinstance(self.items[name], dict | Task):
                raise self.phase.error(
                    AFTER, f'"{one_line(name, 80)}" is not a record, so it has no "{field}".'
                )
        if self.phase.after:
            return self._by_expression()
        if field and any(listed(item, field) is not ABSENT for item in self.items.values()):
            return self._by_field(field)
        first = next(iter(self.items.values()))
        if isinstance(first, Task) and first.is_by_a_tool and self.phase.spec.permissions != "read":
            return self._by_order()
        if not field:
            self._point_out_unused()
            return None
        if not isinstance(first, Task):
            self._refuse_a_typo(field)
        if not any((graph := self._by_field(field)).values()):
            self._say(f'no item has "{field}", so none waits for another.')
        return graph

    @cached_property
    def _ids(self) -> Ids:
        return Ids(self.items)

    @cached_property
    def _fields(self) -> set[str]:
        return set().union(*(_record(item) for item in self.items.values()))

    def _say(self, message: str) -> None:
        self.warn(str(self.phase.error(AFTER, message)))

    def _by_field(self, field: str) -> Graph:
        """An item that lacks the field may use another of the usual names for it, as planners often do."""
        graph: Graph = {}
        others: dict[str, None] = {}
        for name in self.named:
            if (value := listed(self.items[name], field)) is ABSENT:
                value = dict(self._in_usual_fields(name))
                others.update(dict.fromkeys(value))
                value = [id for ids in value.values() for id in ids]
            graph[name] = self._units_meant(name, value)
        if others:
            self._say(f'some items have no "{field}", so they wait for what their "{min(others)}" lists.')
        return graph

    def _in_usual_fields(self, name: str) -> Iterator[tuple[str, list[str]]]:
        for field in self._usual_fields:
            if (value := listed(self.items[name], field)) is not ABSENT:
                meant = self._ids.meant(value, name)
                if ids := [id for id in meant if id in self.items and id != name]:
                    yield field, ids

    @cached_property
    def _usual_fields(self) -> list[str]:
        return [field for field in USUAL_FIELDS if field in self._fields or "body" in self._fields]

    def _by_expression(self) -> Graph:
        templates = self.phase.after
        assert templates
        (template,) = templates.by_key[AFTER]
        fields = template.spelt_fields - RECORD_METHODS
        for field in sorted(fields):
            if self._fields.isdisjoint((field, field_name(field))):
                self._refuse_a_typo(field)
                self._say(f'no item has "{field}".')
        graph: Graph = {}
        for name in self.named:
            item = _record(self.items[name])
            blanks = {key: _NoneListed() for key in fields if _is_blank(item, key)}
            context = {"item": item | blanks, "vars": self.phase.vars}
            graph[name] = self._units_meant(name, _decode(templates.each(AFTER, context, name)[0]))
        return graph

    def _by_order(self) -> Graph:
        """Each task waits for the step above it. A step is one task, or a row of [P] tasks in one section."""
        graph: Graph = {}
        above: list[str] = []
        step: list[str] = []
        last = None
        for name, task in self.items.items():
            assert isinstance(task, Task)
            if step and not (last and last.is_parallel and task.is_parallel and last.section == task.section):
                above, step = step, []
            last = task
            if name in self.named:
                stated = [id for id in self._ids.meant(task.depends_on, name) if id in self.named]
                if later := next((id for id in stated if id not in graph), None):
                    both = f'"{one_line(name, 60)}" depends on "{one_line(later, 60)}"'
                    self._say(f"{both}, but stands above it and so runs first. Move it down.")
                graph[name] = list(dict.fromkeys(above + [id for id in stated if id in graph]))
                step.append(name)
        return graph

    def _units_meant(self, name: str, value: object) -> list[str]:
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict):
                raise self.phase.error(AFTER, self._advice_for_records(name, part))
        ids = dict.fromkeys(self._ids.meant(value, name))
        if unknown := next((id for id in ids if id not in self.items), None):
            remedy = suggest(
                unknown, islice(self.named, _MOST_COMPARED), "If ids are in another field, set `id`."
            )
            both = f'"{one_line(name, 80)}" comes after "{one_line(unknown, 80)}"'
            raise self.phase.error(AFTER, f"{both}, but no item has that id. {remedy}")
        return [id for id in ids if id in self.named]

    def _advice_for_records(self, name: str, record: dict[str, Any]) -> str:
        assert self.phase.for_each
        field = str(self.phase.for_each.after)
        keys = (key for key, value in record.items() if self._ids.find(as_text(value)) not in (None, name))
        steps = [field if self.phase.after else f"item.{field}"]
        # In beads, only this type makes an issue wait.
        steps += ["selectattr('type', 'eq', 'blocks')"] if {"depends_on_id", "type"} <= record.keys() else []
        steps += [f"map(attribute='{next(keys, 'FIELD')}')"]
        return f'"{one_line(name, 80)}" lists records, not ids. Pick the ids: after = "{" | ".join(steps)}".'

    def _refuse_a_typo(self, field: str) -> None:
        # beads counts the dependencies of an issue even where it lists none.
        fields = (key for key in self._fields if not key.endswith("_count"))
        if remedy := suggest(field, fields):
            raise self.phase.error(AFTER, f'no item has "{field}". {remedy}')

    def _point_out_unused(self) -> None:
        names = islice(self.named, _MOST_COMPARED)
        if field := next((field for name in names for field, _ in self._in_usual_fields(name)), None):
            self._say(f'items list others in "{field}", but none waits for them. Set after = "{field}".')


def _record(item: object) -> dict[str, Any]:
    return item.fields if isinstance(item, Task) else item if isinstance(item, dict) else {}


def _is_blank(item: dict[str, Any], key: str) -> bool:
    return item.get(key, item.get(field_name(key))) is None


def _chains(phase: PhasePlan, graph: Graph) -> dict[str, int]:
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = [f'"{one_line(name, 60)}"' for name in reversed(error.args[1])]
        shown = cycle if len(cycle) <= 12 else [*cycle[:9], "…", *cycle[-2:]]
        raise phase.error(AFTER, f"this is a cycle: {' after '.join(shown)}. Remove one of these.") from None
    chains = dict.fromkeys(graph, 0)
    for name in reversed(order):
        for other in graph[name]:
            chains[other] = max(chains[other], chains[name] + 1)
    return chains
