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
    wraps: bool = False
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
    """The first kind whose phrases occur in normalised text, unless that only wraps another error."""
    outer = _first_kind(words)
    if not (outer and outer.wraps and (wrapper := _WRAPPER.search(words))):
        return outer
    # One fault of a server is often told under two numbers, such as 500 and 502.
    same = r"\b50\d\b" if outer.outcome is Outcome.TRANSIENT else wrapper["status"] or "000"
    rest = re.sub(same, "000", _STOCK.sub("error", words[wrapper.end() :]))
    inner = _first_kind(f"error {rest}")
    if inner is None or inner.loose:
        return outer
    # A 4xx with no reason only refutes a fault of the server. Nor does a fault explain a throttle.
    says_less = inner.vague or inner.outcome is Outcome.TRANSIENT
    refutes = outer.outcome is (Outcome.TRANSIENT if inner.vague else Outcome.AUTH)
    return inner if inner.outcome is not outer.outcome and (refutes or not says_less) else outer


def _first_kind(words: str) -> Kind | None:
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
_STOCK = patterns("wrappers", "phrases")
_WRAPPER = _compile([*_DATA["wrappers"]["statuses"], _STOCK.pattern])
ORDINARY = frozenset(_DATA["speakers"]["ordinary"].split())
CONTEXT_IS_FULL = patterns("full_context", "phrases")
