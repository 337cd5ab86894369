"""From one unit for each item to one for each item, cell and repeat.

Every item has its first repeat before any has its second, and the cells take turns within an item. So a run
that is cut short has tried the same items in every cell.
"""

from collections.abc import Iterator, Sequence

from fansup.common.records import replace
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.plan.phase import PhasePlan
from fansup.plan.templates.template import Context


def multiply(phase: PhasePlan, items: Sequence[Unit], context: Context) -> list[Unit]:
    """`items` has a unit for each item. One that has failed already stays as it is."""
    if not phase.matrix.is_used:
        return list(items)
    units: dict[str, Unit] = {item.id: item for item in items if item.error}
    for unit in _trials(phase, [item for item in items if not item.error], context):
        if (other := units.setdefault(unit.id, unit)) is not unit:
            both = " and ".join(f'"{one_line(one.trial_of or one.id, 60)}"' for one in (other, unit))
            raise phase.error(
                "matrix" if unit.matrix else "repeat",
                f'{both} would share the id "{one_line(unit.id, 100)}". Rename an item or a value.',
            )
    if phase.filters_cells:
        return [replace(unit, after=tuple(id for id in unit.after if id in units)) for unit in units.values()]
    return list(units.values())


def _trials(phase: PhasePlan, items: Sequence[Unit], context: Context) -> Iterator[Unit]:
    position, filters = 0, phase.filters_cells
    for repeat in range(1, phase.matrix.repeat + 1):
        again = "" if repeat == 1 else phase.repeat_sign + str(repeat)
        cells = [
            (name + again, cell, {**context, **phase.matrix.context(cell, repeat)})
            for name, cell in phase.matrix.cells
        ]
        for item in items:
            for suffix, cell, known in cells:
                id, known["item"] = item.id + suffix, item.item
                if filters and not phase.keeps(known, id):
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
