"""Loading `wordings.toml`, and preparing text for its patterns."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fansup.core.outcomes import Outcome

_DATA = tomllib.loads(Path(__file__).with_name("wordings.toml").read_text(encoding="utf-8"))
_TERM = re.compile(r"\{([a-z_]+)\}")

_URL = re.compile(r"\b(?:https?|wss?|file)://([^\s/\"'\\)]*)[^\s\"'\\)]*")
_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.(?:py|[jt]sx?|go|rs|rb|java|md|txt|log|json|ya?ml|toml)\b")
_PATH = re.compile(r"(?<![\w./-])[~.]{0,2}(?:/[\w.@-]{1,100}){2,30}")
_HEADER = re.compile(r"\b(?:x|anthropic)-ratelimit[\w-]*", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


@dataclass(frozen=True, slots=True)
class Kind:
    """One kind of error. The comments in `wordings.toml` explain the fields."""

    name: str
    outcome: Outcome
    pattern: re.Pattern[str]
    commonplace: bool = False
    loose: bool = False
    vague: bool = False
    waits: str = ""


def patterns(table: str, key: str, flags: int = 0) -> re.Pattern[str]:
    """Compile one of the file's lists of regular expressions into a pattern that matches any of them."""
    return _compile(_DATA[table][key], flags)


def normalise(text: str) -> str:
    """Lower-case words on one line, without the paths and header names in which any word can occur."""
    text = _URL.sub(r"\1", text.replace("\\n", " ").replace("OAuth", "oauth"))
    for noise in (_FILE, _PATH, _HEADER):
        text = noise.sub(" ", text)
    return " ".join(_HUMP.sub(" ", text).lower().replace("’", "'").replace("_", " ").split())


def find_kind(words: str) -> Kind | None:
    """The first kind whose phrases occur in normalised text."""
    return next((kind for kind in KINDS if kind.pattern.search(words)), None)


def _compile(phrases: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(map(_expand, phrases)), flags)


def _expand(phrase: str) -> str:
    return _TERM.sub(lambda term: _expand(_DATA["terms"][term[1]]), phrase)


def _kind(table: Mapping[str, Any]) -> Kind:
    fields = dict(table)
    phrases = list(fields.pop("phrases"))
    if used_up := "|".join(fields.pop("used_up", ())):
        phrases += [rf"\b(?:{used_up}) {{near}}{{spent}}\b", rf"\b{{has_spent}} {{near}}(?:{used_up})\b"]
    return Kind(outcome=Outcome(fields.pop("outcome")), pattern=_compile(phrases), **fields)


KINDS = tuple(map(_kind, _DATA["kind"]))
STATED_WAIT = _kind(_DATA["stated_wait"])
ORDINARY = frozenset(_DATA["speakers"]["ordinary"].split())
