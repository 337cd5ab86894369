"""Jinja, sandboxed and strict, and tuned for prompts that hold code and for records that came from JSON."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import jinja2
import msgspec
from jinja2.ext import Extension
from jinja2.filters import make_attrgetter
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fansup.common.field_names import field_name
from fansup.common.json_codec import Number, as_written
from fansup.common.text import suggest
from fansup.plan.items.numerals import Numeral
from fansup.plan.schema import LARGEST_TEXT
from fansup.plan.templates.views import View

RAW = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."
RECORD_METHODS = frozenset({"items", "keys", "values", "get"})
_WORKFLOW, _SHIELD = "${{", "\0workflow\0"


class NoField(jinja2.UndefinedError):
    """A template names a missing field. This is an error even in a preflight rendering."""

    def __init__(self, message: str, record: object = None) -> None:
        super().__init__(message)
        self.record = record


def as_text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(_encode(value), indent=0).decode()


def _encodable(value: object) -> object:
    if isinstance(value, jinja2.Undefined):
        return str(value)
    if isinstance(value, Number):
        return as_written(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, View):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)


_encode = msgspec.json.Encoder(enc_hook=_encodable).encode


class _KeepWorkflowSyntax(Extension):
    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return source.replace(_WORKFLOW, _SHIELD)

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if isinstance(token.value, str) and _SHIELD in token.value:
                token = Token(token.lineno, token.type, token.value.replace(_SHIELD, _WORKFLOW))
            yield token


class TooLarge(Exception):
    pass


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """Refuse a huge product before it is made, because a single operation cannot be interrupted."""
        if operator == "**":
            size = left.bit_length() * right * 100 if isinstance(left, int) and isinstance(right, int) else 0
        else:
            size = (
                math.prod(map(_size, (left, right)))
                if _is_repeat(left, right) or _is_repeat(right, left)
                else 0
            )
        if size > LARGEST_TEXT:
            raise TooLarge
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict | View):
            return self.getitem(obj, attribute)
        value = super().getattr(obj, attribute)
        if isinstance(obj, str | list):
            return _Missing(obj, _no_fields(obj, attribute), value if hasattr(obj, attribute) else None)
        return value

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(argument, str) or not argument:
            return super().getitem(obj, argument)
        if not isinstance(obj, dict | View):
            return (
                self.getattr(obj, argument) if isinstance(obj, str | list) else super().getitem(obj, argument)
            )
        for key in (argument, field_name(argument)):
            if key in obj:
                return obj[key]
        method = getattr(obj, argument) if argument in RECORD_METHODS else None
        return _Missing(obj, no_field(obj, argument), method)


def _is_repeat(text: object, times: object) -> bool:
    return type(text) is not Numeral and isinstance(text, str | list | tuple) and isinstance(times, int)


def _size(value: Any) -> int:
    return value if isinstance(value, int) else len(value)


class _Missing(jinja2.StrictUndefined):
    """A missing field. Printing `item.title` of a string is an error, but calling it still works."""

    # Jinja looks these up on whatever it calls, and an undefined value would raise.
    unsafe_callable = alters_data = jinja_pass_arg = None

    def __init__(self, record: object, hint: str, method: Callable[..., object] | None) -> None:
        super().__init__(hint, exc=partial(NoField, record=record))  # type: ignore[arg-type]
        self._method = method

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._method(*args, **options) if callable(self._method) else self._fail_with_undefined_error()


def no_field(record: Mapping[str, object], name: str) -> str:
    known = f"It has: {', '.join(record)}." if record else "It has none."
    return " ".join(filter(None, [f'there is no field "{name}".', suggest(name, record), known]))


def _no_fields(value: object, name: str) -> str:
    if isinstance(value, list):
        return f'a list has no field "{name}". Loop over it, or take its first with [0].{name}.'
    return f'plain text has no field "{name}". Give the phase records, or its source result = "json".'


def _printed(value: object) -> object:
    if isinstance(value, jinja2.Undefined):
        return value
    if callable(value):
        raise NoField(f"one of Jinja's functions stands where a value should. {RAW}")
    return as_text(value)


def _to_json(value: object, indent: int = 0) -> str:
    """Replace Jinja's `tojson`, which escapes for HTML and would garble code in a prompt."""
    return msgspec.json.format(_encode(value), indent=indent).decode()


def _join(values: Iterable[Any], separator: str = "", attribute: str | None = None) -> str:
    """Replace Jinja's `join`, which would print records as Python does and not as JSON."""
    picked = map(make_attrgetter(environment(), attribute), values)
    return separator.join(str(_printed(value)) for value in picked)


def _is_filled(value: object) -> bool:
    """Test for truth, but treat an empty iterator as false. Filters such as `selectattr` return one."""
    return any(True for _ in value) if isinstance(value, Iterator) else bool(value)


@cache
def environment() -> _Environment:
    jinja = _Environment(
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        comment_start_string="\0comment",
        extensions=[_KeepWorkflowSyntax],
        finalize=_printed,
    )
    jinja.filters |= {"tojson": _to_json, "join": _join}
    jinja.tests["filled"] = _is_filled
    return jinja
