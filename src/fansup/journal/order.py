"""The order in which a plan lists its units."""

from collections.abc import Iterable

from fansup.core.model import Unit


def in_plan_order(units: Iterable[Unit], phases: Iterable[str]) -> list[Unit]:
    """Sort by phase and then by item, or by source in a pipeline. Units that are gone are left out."""
    present = {unit.id: unit for unit in units if not unit.gone}
    index = {name: number for number, name in enumerate(phases)}

    def place(unit: Unit) -> tuple[int, ...]:
        source = present.get(unit.source) if unit.source else None
        return (*place(source), unit.position) if source else (unit.position,)

    return sorted(present.values(), key=lambda unit: (index.get(unit.phase, len(index)), place(unit)))
