"""The values of `vars`: those of `[vars]`, and `--var` over them."""

import datetime
import json
import math
from collections.abc import Mapping
from typing import Any

from fansup.common.masking import learn
from fansup.common.text import one_line
from fansup.plan.toml.reader import TomlFile

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a JSON array",
    dict: "a JSON object",
}


def plain(value: Any) -> Any:
    """A TOML value as JSON can hold it."""
    match value:
        case dict():
            return {key: plain(member) for key, member in value.items()}
        case list():
            return [plain(member) for member in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return str(value)
    return value


def resolve_vars(file: TomlFile, planned: dict[str, Any], given: Mapping[str, str]) -> dict[str, Any]:
    """A `--var` takes the type of the value that it replaces, or `--var strict=false` would be true."""
    values: dict[str, Any] = plain(planned)
    for name, text in given.items():
        kind = _KINDS.get(type(values.get(name)))
        values[name] = _parsed(text) if kind else text
        if _KINDS.get(type(values[name])) != kind:
            raise file.error(
                ("vars", name), f'give --var {name} {kind}, as here, not "{one_line(text, 60)}".'
            )
    learn(values)
    return values


def _parsed(text: str) -> object:
    try:
        return plain(json.loads(text))
    except (ValueError, RecursionError):
        return None
