"""Done units as the templates of later phases see them. A result is read only if a template uses it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

UNIT_FIELDS = ("id", "item", "result", "cwd", "branch", "source")
"""A template prints these fields of a unit. Adding one would change the definition of existing units."""
MORE_FIELDS = ("changed_files", "landed", "state", "error", "cost_usd", "seconds", "matrix", "repeat")
"""These can be read by name, but are not printed."""


class View(Mapping[str, Any]):
    """A record whose fields are loaded when they are first read."""

    __slots__ = ("_load", "_loaded", "_more", "_on_read", "_printed")

    def __init__(
        self,
        load: Callable[[str], Any],
        printed: tuple[str, ...],
        more: tuple[str, ...] = (),
        on_read: Callable[[str, Any], None] | None = None,
    ) -> None:
        self._load, self._printed, self._more, self._on_read = load, printed, more, on_read
        self._loaded: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        if self._on_read:
            self._on_read(name, self._loaded[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._printed or name in self._more

    def __iter__(self) -> Iterator[str]:
        return iter(self._printed)

    def __len__(self) -> int:
        return len(self._printed)

    def __repr__(self) -> str:
        return repr(dict(self))
