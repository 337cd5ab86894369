"""The names that items give their units: what follows `PHASE:` in an id. None depends on position."""

import hashlib
import re
from typing import Any

import msgspec

from fansup.common.field_names import field_name
from fansup.common.json_codec import as_written
from fansup.plan.templates.jinja import as_text

# Ids are stored, so a number counts by its value, as it did before its spelling was kept.
_by_value = msgspec.json.Encoder(order="sorted", enc_hook=float).encode
_by_spelling = msgspec.json.Encoder(order="sorted", enc_hook=as_written).encode
_PHASE = re.compile(r"^[^:@]*:?")


class MissingId(Exception):
    """An item lacks the field that is to name it. The caller adds where."""


def digest(value: object, as_spelt: bool = False) -> str:
    return hashlib.sha256((_by_spelling if as_spelt else _by_value)(value)).hexdigest()[:12]


def name_of(item: Any, field: str | None) -> str:
    if field is not None:
        return as_text(_field(item, field))
    if isinstance(item, dict) and isinstance(item.get("id"), str | int) and item["id"] != "":
        return as_text(item["id"])
    return f"#{digest(item)}" if isinstance(item, dict | list) else as_text(item)


def name_after(source_id: str) -> str | None:
    """Name the one unit that an unsplit result gives. It takes the name of its source."""
    return _PHASE.sub("", source_id, count=1) or None


def name_of_part(source_id: str, item: Any, field: str | None = None) -> str:
    """Name a part of a split result. The source's name keeps equal findings in two files apart."""
    return f"{name_after(source_id) or ''}#{digest(item if field is None else _field(item, field))}"


def _field(item: Any, name: str) -> Any:
    if not isinstance(item, dict):
        raise MissingId(f'it is not a record, so it has no "{name}". Remove for_each.id.')
    value = item.get(name, item.get(field_name(name)))
    if value is None or value == "":
        raise MissingId(f'it has no "{name}" to name it. Its fields are: {", ".join(item)}.')
    return value
