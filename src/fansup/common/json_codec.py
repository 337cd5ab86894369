"""Reading and writing JSON whose numbers keep their spelling, so that version 1.10 never becomes 1.1."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import msgspec

T = TypeVar("T")


class Number(float):
    """A float that prints as it was written."""

    __slots__ = ("_written",)
    _written: str

    def __new__(cls, written: str) -> Self:
        number = super().__new__(cls, written)
        number._written = str(written)
        return number

    def __repr__(self) -> str:
        return self._written

    __str__ = __repr__


def parse_number(written: str) -> float:
    number = float(written)
    return number if repr(number) == written else Number(written)


def as_written(value: object) -> msgspec.Raw:
    if not isinstance(value, Number):
        raise NotImplementedError(f"{type(value).__name__} is not JSON")
    return msgspec.Raw(repr(value))


ENCODER = msgspec.json.Encoder(enc_hook=as_written)
encode = ENCODER.encode


def as_text(value: object, indent: int = 0) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else msgspec.json.format(encode(value), indent=indent).decode()


def nests_deeper(value: object, most: int) -> bool:
    level = [value]
    for _ in range(most + 1):
        if not (containers := [one for one in level if isinstance(one, list | dict)]):
            return False
        level = [part for one in containers for part in (one.values() if isinstance(one, dict) else one)]
    return True


def decoder(kind: type[T] | Any = Any) -> Callable[[str | bytes], T]:
    return msgspec.json.Decoder(kind, float_hook=parse_number).decode
