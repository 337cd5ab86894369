"""From one unit for each item to one for each item, cell and repeat.

Every item has its first repeat before any has its second, and the cells take turns within an item. So a run
that is cut short has tried the same items in every cell.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fansup.common.encoding import Warn
from fansup.common.records import replace
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.plan.phase import PhasePlan
from fansup.plan.templates.template import Context
from fansup.plan.units.former import Difference


def multiply(
    phase: PhasePlan,
    items: Sequence[Unit],
    context: Context,
    former: Difference,
    warn: Warn,
    as_read: Mapping[str, object] | None = None,
) -> list[Unit]:
    """`items` has a unit for each item. One that has failed already stays as it is.

    `as_read` has an item by its unit's id, if `where` is to see more of it than the unit has.
    """
    if not phase.matrix.is_used:
        return list(items)
    units: dict[str, Unit] = {item.id: item for item in items if item.error}
    usable = [item for item in items if not item.error]
    keeps = _filter(phase, usable, context, former, warn, as_read or {}) if phase.filters_cells else None
    for unit in _trials(phase, usable, context, keeps):
        if (other := units.setdefault(unit.id, unit)) is not unit:
            both = " and ".join(f'"{one_line(one.trial_of or one.id, 60)}"' for one in (other, unit))
            raise phase.error(
                "matrix" if unit.matrix else "repeat",
                f'{both} would share the id "{one_line(unit.id, 100)}". Rename an item or a value.',
            )
    if phase.filters_cells:
        return [replace(unit, after=tuple(id for id in unit.after if id in units)) for unit in units.values()]
    return list(units.values())


Filter = Callable[[Unit, Context, str], bool]


def _filter(
    phase: PhasePlan,
    items: Sequence[Unit],
    context: Context,
    former: Difference,
    warn: Warn,
    as_read: Mapping[str, object],
) -> Filter:
    """A `where` that reads the cell or the repeat is asked about each trial."""

    def peers() -> Iterator[Context]:
        for _, cell in phase.matrix.cells:
            yield from ({**context, **phase.matrix.context(cell, 1), "item": item.item} for item in items)

    def keeps(item: Unit, known: Context, id: str) -> bool:
        if item.id in as_read:
            is_kept, was_kept = sieve.keeps({**known, "item": as_read[item.id]}, id, known)
        else:
            is_kept, was_kept = sieve.keeps(known, id)
        former.note(id, is_kept, was_kept)
        return is_kept

    sieve = phase.sieve(peers, warn)
    return keeps


def _trials(
    phase: PhasePlan, items: Sequence[Unit], context: Context, keeps: Filter | None
) -> Iterator[Unit]:
    position = 0
    for repeat in range(1, phase.matrix.repeat + 1):
        again = "" if repeat == 1 else phase.repeat_sign + str(repeat)
        cells = [
            (name + again, cell, {**context, **phase.matrix.context(cell, repeat)})
            for name, cell in phase.matrix.cells
        ]
        for item in items:
            for suffix, cell, known in cells:
                id, known["item"] = item.id + suffix, item.item
                if keeps and not keeps(item, known, id):
                    continue
                yield Unit(
                    id,
                    item.phase,
                    item.item,
                    position,
                    item.source,
                    phase.targets(known, id),
                    after=item.after and tuple(other + suffix for other in item.after),
                    chain=item.chain,
                    matrix=cell,
                    repeat=repeat,
                    trial_of=item.id,
                )
                position += 1
