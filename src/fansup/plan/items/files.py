"""The items in a user's file or a command's output, each with its line number, or in JSON its index."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fansup.common.encoding import Warn, decode_text, split_at_lf, with_lf
from fansup.common.errors import UserError
from fansup.plan.items.checklists import has_checkboxes, read_checklist
from fansup.plan.items.json_text import decode, read_json
from fansup.plan.items.tables import read_table, refuse_too_many
from fansup.plan.schema import MOST_UNITS, ForEach

_BY_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "sarif": "sarif",
    "yaml": "yaml",
    "yml": "yaml",
}
_IN_BRACKETS = re.compile(r"\s*\[")


def format_of(source: ForEach) -> str:
    _, dot, suffix = (source.file or "").lower().rpartition(".")
    return source.format or _BY_SUFFIX.get(suffix if dot else "") or ("json" if source.at else "lines")


def read_items(
    path: Path, source: ForEach, fields: Collection[str], warn: Warn
) -> Iterator[tuple[int, object]]:
    name, encoding = source.file or path.name, source.encoding
    try:
        data = path.read_bytes()
        remedy = "name its encoding in for_each.encoding"
        text = data.decode(encoding).lstrip("\ufeff") if encoding else decode_text(data, name, warn, remedy)
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}. Give the path of a file that can be read.") from None
    except (LookupError, ValueError) as error:
        raise UserError(f"{name} cannot be read as {encoding}: {error}. Check for_each.encoding.") from None
    if text.startswith("```") and format_of(source) != "checklist":
        raise UserError(f"{name}:1: the items are inside a Markdown code fence. Remove the lines with ```.")
    return parse_items(with_lf(text), name, source, fields, warn)


def parse_items(
    text: str, name: str, source: ForEach, fields: Collection[str], warn: Warn
) -> Iterator[tuple[int, object]]:
    """`fields` are the columns that the plan expects of a table. A bad line raises when it is reached."""
    match format_of(source):
        case "csv":
            return read_table(text, name, fields, warn, source.delimiter, source.header)
        case "json":
            if text.count(",") >= MOST_UNITS and not source.at:
                with suppress(msgspec.DecodeError, RecursionError):
                    refuse_too_many(msgspec.json.decode(text, type=list[msgspec.Raw]), name)
            items = read_json(text, name, source.at)
            if (
                not source.at
                and items
                and isinstance(items[0], dict)
                and {"tool", "results"} <= items[0].keys()
            ):
                warn(f'{name} is SARIF, and each run is an item. For its findings, set format = "sarif".')
            return enumerate(items, 1)
        case "sarif":
            return enumerate(read_json(text, name, source.at or "runs[*].results"), 1)
        case "jsonl":
            refuse_too_many(lines(text) if text.count("\n") >= MOST_UNITS else (), name)
            return ((number, decode(line, name, number)) for number, line in lines(text))
        case "yaml":
            from fansup.plan.items.yaml_text import read_yaml

            return read_yaml(text, name, source.at, warn)
        case "checklist":
            return read_checklist(text, name, warn)
    if source.format is None and (meant := _looks_like(text)):
        what = "has checkboxes" if meant == "checklist" else "is a JSON array"
        warn(f'{name} {what}, but each line is run. Set for_each.format to "{meant}" or "lines".')
    # Trailing spaces in a file are dropped, because they are invisible in an editor.
    return ((number, line.rstrip()) for number, line in lines(text)) if source.file else lines(text)


def _looks_like(text: str) -> str | None:
    if _IN_BRACKETS.match(text):
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(text, type=list[msgspec.Raw])
            return "json"
    return "checklist" if has_checkboxes(text) else None


def lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, as typed. A form feed or U+2028 is part of its line."""
    return ((number, line) for number, line in enumerate(split_at_lf(with_lf(text)), 1) if line.strip())
