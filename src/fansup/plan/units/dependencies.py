"""Which units of a phase come after which, by the field that `for_each.after` names."""

import graphlib
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fansup.common.field_names import field_name
from fansup.common.records import replace
from fansup.common.text import one_line, suggest
from fansup.core.model import Unit
from fansup.plan.phase import PhasePlan
from fansup.plan.templates.jinja import as_text

_KEY = "for_each.after"
_BULLET = re.compile(r"^\s*[-*+]\s+")
_MOST_COMPARED = 2000


def link(phase: PhasePlan, field: str, named: Mapping[str, Unit], left_out: Container[str]) -> list[Unit]:
    """Give each unit its `after` and its `chain`. `named` has the units by the names that the items use."""
    units = list(named.values())
    graph: dict[str, list[str]] = {}
    for name, unit in named.items():
        if not isinstance(unit.item, dict):
            raise phase.error(_KEY, f'"{one_line(name, 80)}" is not a record, so it has no "{field}".')
        graph[name] = []
        for other in dict.fromkeys(_names(_listed(unit.item, field), named, left_out)):
            if other in named:
                graph[name].append(other)
            elif other not in left_out:
                remedy = suggest(
                    other, islice(named, _MOST_COMPARED), "If ids are in another field, set `id`."
                )
                both = f'"{one_line(name, 80)}" comes after "{one_line(other, 80)}"'
                raise phase.error(_KEY, f"{both}, but no item has that id. {remedy}")
    if units and all(_listed(unit.item, field, absent=...) is ... for unit in units):
        _doubt(phase, field, units)
    chains = _chains(phase, graph)
    return [
        replace(unit, after=tuple(named[other].id for other in graph[name]), chain=chains[name])
        for name, unit in named.items()
    ]


def _listed(item: dict[str, Any], field: str, absent: object = None) -> object:
    """A task of a checklist has no fields of its own, so it says `FIELD: …` in a line of its body."""
    for key in field, field_name(field):
        if key in item:
            return item[key]
    line = re.compile(rf"^[-*+ \t]*+{re.escape(field)}[*_]*:[*_]*(.*)", re.MULTILINE | re.IGNORECASE)
    body = item.get("body")
    return "\n".join(found) if isinstance(body, str) and (found := line.findall(body)) else absent


def _names(listed: object, named: Container[str], left_out: Container[str]) -> Iterator[str]:
    """Text, such as a table's cell, is split only where it is not an id as it stands."""

    def split(text: str, separators: str) -> Iterator[str]:
        if text in named or text in left_out:
            yield text
        elif separators:
            for part in text.split(separators[0]):
                yield from split(_BULLET.sub("", part).strip(), separators[1:])
        elif all(word in named or word in left_out for word in text.split()):
            yield from text.split()
        else:
            yield text

    if isinstance(listed, list):
        yield from map(as_text, listed)
    elif listed is not None:
        yield from split(as_text(listed), "\n;,")


def _doubt(phase: PhasePlan, field: str, units: Sequence[Unit]) -> None:
    fields = {key for unit in units[:_MOST_COMPARED] for key in unit.item}
    if remedy := suggest(field, fields):
        raise phase.error(_KEY, f'no item has "{field}". {remedy}')
    phase.warn(_KEY, f'no item has "{field}", so none waits for another.')


def _chains(phase: PhasePlan, graph: Mapping[str, list[str]]) -> dict[str, int]:
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = [f'"{one_line(name, 60)}"' for name in reversed(error.args[1])]
        shown = cycle if len(cycle) <= 12 else [*cycle[:9], "…", *cycle[-2:]]
        raise phase.error(_KEY, f"this is a cycle: {' after '.join(shown)}. Remove one of these.") from None
    chains = dict.fromkeys(graph, 0)
    for name in reversed(order):
        for other in graph[name]:
            chains[other] = max(chains[other], chains[name] + 1)
    return chains
