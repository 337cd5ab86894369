"""The units that one finished unit gives to the next phase of a pipeline."""

from collections.abc import Callable

from fansup.common.records import replace
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.core.records import Failure
from fansup.core.states import State
from fansup.plan.answers import NoJson, find_json, split
from fansup.plan.items.paths import NoArray, advice, array_at
from fansup.plan.jobs.job import JobError
from fansup.plan.phase import PhasePlan
from fansup.plan.schema import TOO_MANY
from fansup.plan.templates.jinja import as_text
from fansup.plan.templates.template import Context
from fansup.plan.units.dependencies import link
from fansup.plan.units.former import Difference
from fansup.plan.units.ids import MissingId, digest, name_after, name_of, name_of_part
from fansup.plan.units.sieve import Sieve
from fansup.plan.units.trials import multiply


def derive(phase: PhasePlan, source: Context, room: int, warn: Callable[[str], None]) -> list[Unit]:
    """The units for one source's result. A part of it that cannot be used becomes a failed unit.

    `room` is how many more units the run can hold.
    """
    former = Difference(adds_all=phase.former.adds_all)
    try:
        units = _units(phase, _items(phase, source, room // phase.matrix.size, warn), source, former, warn)
        units = multiply(phase, units, {"source": source, "vars": phase.vars}, former, warn)
    except JobError as error:
        units = [_failed(phase, name_after(source["id"]), None, 0, source, error)]
    if cell := source.get("matrix"):
        # A phase that grades the cells' work has to be counted by those cells.
        units = [
            replace(one, matrix=cell | (one.matrix or {}), trial_of=one.trial_of or one.id) for one in units
        ]
    return phase.stored_run.fed(phase.name, source["id"], units, former) if phase.stored_run else units


def _units(
    phase: PhasePlan, items: list[object], source: Context, former: Difference, warn: Callable[[str], None]
) -> list[Unit]:
    each = phase.for_each
    assert each
    units: list[Unit] = []
    seen: set[str] = set()
    taken: set[str] = set()
    sieve = phase.sieve(
        lambda: ({"item": item, "source": source, "vars": phase.vars} for item in items), warn
    )
    for position, item in enumerate(items):
        if not (unit := _unit(phase, item, position, source, taken, sieve, former)):
            continue
        if (content := digest(item, as_spelt=True)) in seen:
            warn(f"{one_line(source['id'], 80)} gave the same item twice; {phase.name} runs it once.")
            continue
        seen.add(content)
        taken.add(unit.id)
        units.append(unit)
    if not each.after:
        return units
    try:
        named, every = (
            {name_of(unit.item, each.id): unit for unit in units},
            {name_of(item, each.id): item for item in [*items, *(unit.item for unit in units)]},
        )
    except MissingId as error:
        raise phase.error("for_each.id", f"an item of {one_line(source['id'], 80)}: {error}") from None
    if len(named) < len(units):
        raise phase.error("for_each.after", f"{one_line(source['id'], 80)} gave two items the same id.")
    return link(phase, named, every, warn)


def _items(phase: PhasePlan, source: Context, room: int, warn: Callable[[str], None]) -> list[object]:
    each = phase.for_each
    assert each
    result, how, who = source["result"], each.split, one_line(source["id"], 80)
    try:
        value = find_json(result).value if how == "json" and isinstance(result, str) else result
        items: list[object] = (
            array_at(value, each.at) if each.at and value not in (None, []) else split(value, how)
        )
    except NoJson as error:
        raise phase.error("for_each.split", f"for {who}: {error}.") from None
    except NoArray as error:
        raise phase.error("for_each.at", f"for {who}: {error}") from None
    if how == "json" and items and items[0] is value and _holds_an_array(value):
        warn(f"An answer for {phase.name} is an object, so it makes one unit. {advice(value)}")
    if how and "\ufffd" in as_text(result):
        warn(
            f"The result of {who} has U+FFFD, which stands for bytes that were not UTF-8, and the items of "
            f"{phase.name} have it in their place. If it is a command's, pipe it through `iconv -t UTF-8`."
        )
    if len(items) > room:
        raise phase.error("for_each", f"with the items of {who}, {TOO_MANY}")
    return items


def _holds_an_array(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(part, list) for part in value.values())


def _unit(
    phase: PhasePlan,
    item: object,
    position: int,
    source: Context,
    taken: set[str],
    sieve: Sieve,
    former: Difference,
) -> Unit | None:
    each, source_id = phase.for_each, source["id"]
    assert each
    context = {"item": item, "source": source, "vars": phase.vars}
    name = name_of_part(source_id, item) if each.split else name_after(source_id)
    try:
        is_kept, was_kept = (True, True) if phase.filters_cells else sieve.keeps(context, source_id)
        if not (is_kept or was_kept):
            return None
        # Two different items with one `id` must both run, so the second is named by all that it holds.
        if each.id and phase.id_of(by_field := name_of_part(source_id, item, each.id)) not in taken:
            name = by_field
        # Two items that differ only as 1.1 and 1.10 have the same usual digest.
        if phase.id_of(name) in taken:
            name = name_of_part(source_id, digest(item, as_spelt=True))
        former.note(id := _id(phase, name, source), is_kept, was_kept)
        return phase.unit(id, position, context, source_id) if is_kept else None
    except MissingId as error:
        if not is_kept:
            return None
        message = f"an item of {one_line(source_id, 80)}: {error}"
        return _failed(phase, name, item, position, source, phase.error("for_each.id", message))
    except JobError as error:
        return _failed(phase, name, item, position, source, error)


def _id(phase: PhasePlan, name: str | None, source: Context) -> str:
    """A source that has a cell but no item, as in `solve@model=opus`, gives a unit of the same form."""
    is_only_a_cell = name and name == name_after(source["id"]) and f":{name}" not in source["id"]
    return f"{phase.name}{name}" if is_only_a_cell else phase.id_of(name)


def _failed(
    phase: PhasePlan, name: str | None, item: object, position: int, source: Context, error: JobError
) -> Unit:
    id, failure = _id(phase, name, source), Failure(str(error), blameless=True, bad_input=True)
    return Unit(id, phase.name, item, position, source["id"], state=State.FAILED, failure=failure)
