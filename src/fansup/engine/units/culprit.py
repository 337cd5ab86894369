"""Finding the earlier unit whose result a template could not use."""

from fansup.core.model import Unit


class Reads:
    """What one rendering has read of earlier results. The item of a pipeline is part of its source's."""

    def __init__(self) -> None:
        self._values: list[tuple[str, object]] = []

    def clear(self) -> None:
        self._values.clear()

    def note(self, unit: Unit, field: str, value: object) -> None:
        if owner := unit.id if field == "result" else unit.source if field == "item" else None:
            self._values.append((owner, value))

    def culprit(self, lacking: object) -> str | None:
        """The unit whose result holds the value that lacks a field. Without one, the unit read last."""
        found = (id for id, value in reversed(self._values) if lacking is None or _holds(value, lacking))
        return next(found, None)


def _holds(value: object, part: object) -> bool:
    waiting = [value]
    while waiting:
        if (one := waiting.pop()) is part:
            return True
        waiting += one.values() if isinstance(one, dict) else one if isinstance(one, list) else ()
    return False
