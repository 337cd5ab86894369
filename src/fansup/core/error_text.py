"""What error messages have in common, once the parts that vary are left out."""

import re

from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.core.outcomes import NO_RESULT

_VARYING = re.compile(r"\b(?:req_\w+|[0-9a-f]{8}[0-9a-f-]*)\b|(?<![\w.])\d+(?:\.\d+)?")
_CODE = re.compile(r"(?:code|status|error|exit|exited|signal|with|HTTP)\W{1,3}$", re.IGNORECASE)
_REQUEST_ID = re.compile(
    r"\breq_\w+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9A-F]{4,}(?::[0-9A-F]{4,}){2,}\b"
)
_STEADY_WORD = re.compile(r"[^\d…]+|\W*\d{3}\W*")
_WORDS_IN_A_RULE = 10


def cause_of(unit: Unit) -> str:
    """The unit's error, without what differs between units: names, ids, and numbers other than codes."""
    error = without_names((unit.failure.message or "")[:400], unit)
    error = error.replace(unit.source, "…") if unit.failure.bad_input and unit.source else error
    error = _VARYING.sub(lambda found: found[0] if _CODE.search(error[: found.start()][-12:]) else "…", error)
    return one_line(error.strip()) or "it left no message"


def without_names(text: str, unit: Unit) -> str:
    """Leave out the unit's worktree, its id and its item."""
    text = text.replace(unit.checkout.cwd, "…") if unit.checkout.branch and unit.checkout.cwd else text
    text = text.replace(unit.id, "…") if ":" in unit.id else text
    for name in unit.item.values() if isinstance(unit.item, dict) else [unit.item]:
        if isinstance(name, str) and name and not name.isdecimal() and name in text:
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "…", text)
    return text


def same_words(one: str, other: str) -> bool:
    """Whether two messages are equal apart from their request ids, which differ every time."""
    return _REQUEST_ID.sub("", one) == _REQUEST_ID.sub("", other)


def suggest_rule(error: str) -> str | None:
    """A `[[rule]]` that would have an error retried. It matches the longest run of words without an id."""
    runs: list[list[str]] = [[]]
    for word in () if error == NO_RESULT else error.split():
        if _STEADY_WORD.fullmatch(word):
            runs[-1].append(word)
        else:
            runs.append([])
    words = max(runs, key=lambda run: len("".join(run)))[:_WORDS_IN_A_RULE]
    # The evidence has its spaces and line breaks collapsed. A literal string of TOML cannot hold a quote.
    pattern = r"\s+".join(re.escape(word).replace(r"\-", "-").replace("'", ".") for word in words)
    return f"[[rule]]\nmatch = '{pattern}'\noutcome = \"transient\"" if words else None
