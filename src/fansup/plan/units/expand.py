"""The units that are known before the run: those of every phase that no other phase feeds."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fansup.common.field_names import field_name
from fansup.common.records import replace
from fansup.common.text import one_line, plural
from fansup.core.model import Unit
from fansup.plan.items.checklists import Ticked
from fansup.plan.items.sources import ItemError, Items, gather, key_of
from fansup.plan.phase import PhasePlan
from fansup.plan.schema import MOST_UNITS, TOO_MANY, ForEach
from fansup.plan.units.dependencies import link
from fansup.plan.units.ids import MissingId, digest, name_of
from fansup.plan.units.trials import multiply


def as_planned(unit: Unit) -> Unit:
    """The unit as it was before it ran."""
    return Unit(unit.id, unit.phase).planned_as(unit)


def plan_units(phases: Iterable[PhasePlan], state: Path, stored: list[Unit] | None) -> dict[str, list[Unit]]:
    kept: dict[str, list[Unit]] = {}
    # Counting comes first, so that a plan over the limit is refused before any time goes into its units.
    gathered: dict[PhasePlan, Items | None] = {}
    room = MOST_UNITS
    for phase in phases:
        if phase.is_off:
            kept[phase.name] = []
        elif stored is not None and phase.for_each and phase.for_each.command:
            kept[phase.name] = [
                as_planned(unit) for unit in stored if unit.phase == phase.name and not unit.gone
            ]
        elif not phase.source:
            gathered[phase] = items = _items(phase, phase.for_each, state) if phase.for_each else None
            room -= (count := len(items.placed) if items else 1) * (each := phase.matrix.size)
            if room < 0 and each > 1:
                product = f"{plural(count, 'item')} with {each:,} units each make {count * each:,}"
                raise phase.error(
                    "matrix" if phase.spec.matrix else "repeat", f"{product}; with any above, {TOO_MANY}"
                )
            if room < 0:
                raise phase.error("for_each", f"with the phases above, {TOO_MANY}")
    for phase, items in gathered.items():
        kept[phase.name] = units = multiply(phase, _units(phase, items), {"vars": phase.vars})
        if phase.filters_cells and phase.for_each and not (units or phase.for_each.allow_empty):
            raise phase.error(
                "for_each", "`where` keeps no unit. Mend that, or set for_each.allow_empty = true."
            )
    return kept


def _items(phase: PhasePlan, each: ForEach, state: Path) -> Items:
    fields = phase.templates.fields | {field_name(name) for name in (each.id, each.after) if name}
    try:
        items = gather(each, phase.root, state, fields, phase.warnings.append)
    except ItemError as error:
        raise phase.error(key_of(each), str(error)) from None
    return items


def _units(phase: PhasePlan, items: Items | None) -> list[Unit]:
    each = phase.for_each
    if not (each and items):
        return [phase.unit(phase.name, 0, {"vars": phase.vars})]
    key, noun = key_of(each), items.noun
    units: list[Unit] = []
    places: dict[str, int] = {}
    left_out: set[str] = set()
    id_field = each.id or ("title" if each.format == "checklist" else None)
    for place, item in items.placed:
        context = {"item": item, "vars": phase.vars}
        if type(item) is Ticked or (
            each.where is not None and not phase.keeps_item(context, f"{noun} {place}")
        ):
            if each.after:
                with suppress(MissingId):
                    left_out.add(name_of(item, id_field))
            continue
        try:
            name = name_of(item, id_field)
        except MissingId as error:
            raise phase.error("for_each.id", f"{noun} {place}: {error}") from None
        if "\0" in name:
            raise phase.error(key, f"{noun} {place} holds a NUL, which no process can be given. Remove it.")
        if name in places:
            clash = f"{noun} {place} is a duplicate of {noun} {places[name]}"
            guess = _warning_about(phase, "for_each.format")
            raise phase.error(key, f"{clash}. {guess}" if guess else clash + _clash(name, item))
        places[name] = place
        units.append(phase.unit(phase.id_of(name), len(units), context))
        if (quoted := items.quoted.get(place)) and not phase.matrix.is_used:
            phase.former[units[-1].id] = replace(units[-1], id=phase.id_of(quoted), item=quoted)
    if not units and not each.allow_empty:
        cause = "`where` keeps no item" if items.placed else items.if_empty
        if items.placed and all(type(item) is Ticked for _, item in items.placed):
            cause = "every task is ticked"
        if guess := _warning_about(phase, "for_each.header"):
            raise phase.error(key, f"{cause}. {guess}")
        raise phase.error(key, f"{cause}. Mend that, or set for_each.allow_empty = true.")
    return link(phase, each.after, dict(zip(places, units, strict=True)), left_out) if each.after else units


def _warning_about(phase: PhasePlan, key: str) -> str | None:
    """A warning that the file may have been misread often explains the error that follows."""
    return next((text for text in phase.warnings if key in text), None)


def _clash(name: str, item: object) -> str:
    if name == f"#{digest(item)}":
        return ". Remove one, or add a field that tells them apart."
    other_way = ", or name a field that tells them apart in for_each.id" if isinstance(item, dict) else ""
    return f': both are "{one_line(name, 60)}". Remove one{other_way}.'
