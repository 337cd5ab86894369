"""Numbers of an item file that would print differently, such as 2.50 or version 1.10.

A unit has such a number as text, which its id and its prompt depend on. `where` can also reckon with it.
"""

import operator
from collections.abc import Callable
from typing import Any

import msgspec


def _as_number(name: str, reflected: bool = False) -> Callable[["Numeral", Any], Any]:
    calculate, on_text = getattr(operator, name), getattr(str, f"__{'r' * reflected}{name}__", None)

    def method(self: "Numeral", other: Any) -> Any:
        if not isinstance(other, int | float | Numeral):
            return on_text(self, other) if on_text else NotImplemented
        number = float(other) if isinstance(other, Numeral) else other
        return calculate(number, float(self)) if reflected else calculate(float(self), number)

    return method


class Numeral(str):
    """It is a number beside another number, and text beside text."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return bool(float(self))

    def __neg__(self) -> float:
        return -float(self)

    def __abs__(self) -> float:
        return abs(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Numeral, f"__{_name}__", _as_number(_name))
for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(Numeral, f"__{_name}__", _as_number(_name))
    setattr(Numeral, f"__r{_name}__", _as_number(_name, reflected=True))


def without_numerals(item: object) -> object:
    """A copy that has plain text in their place, or the item itself if it holds none."""
    found: list[Numeral] = []

    def as_text(numeral: Numeral) -> str:
        found.append(numeral)
        return str(numeral)

    copy = msgspec.to_builtins(item, enc_hook=as_text)
    return copy if found else item
