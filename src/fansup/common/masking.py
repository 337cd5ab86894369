"""Keeping credentials out of all that fansup itself writes or sends.

`learn` is told of variables, and keeps the values of those that are credentials for the life of the process.
`mask` hides those values, and well-known shapes of keys. A text is masked before it is cut. If another
program has cut it, what is left of the start or the end of a known key is still hidden.

A value that could be ordinary text is hidden only after its name, because masking `true` or `postgres`
everywhere would garble the errors that an agent has to mend.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

HIDDEN = "[hidden]"
MARGIN = 200
"""Whoever cuts a text masks this many more characters first, so that a key at the cut is recognised."""

_SHORTEST, _SHORTEST_PHRASE, _SHORTEST_KEY = 6, 10, 16
_SURE_NAME = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|_pwd|credentials?|authorization|cookie|webhook(?:_url)?"
    r"|(?:api|access|secret|private|auth)_?key|(?:db|smtp|mail|ssh)pass|_pass|_auth)(?:_?\d+)?$"
)
_LIKELY_NAME = re.compile(r"(?:^|_)(?:(?:api)?key|token|secret|pass(?:word)?|pat|auth|bearer)s?(?:_|\d|$)")
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")

_KEY = r"[\w+/=.~-]"
_SHAPES = {
    "sk-": r"(?<![\w-])(?:(?P<sure>sk-(?:ant|proj|or|svcacct)-[\w-]{16,})|(?P<key>sk-[\w-]{20,}))",
    "k_live_": r"(?P<sure>[sr]k_live_\w{16,})",
    "gh": r"(?P<sure>gh[pousr]_[A-Za-z0-9]{30,})",
    "github_pat_": r"(?P<sure>github_pat_\w{30,})",
    "glpat-": r"(?P<sure>glpat-[\w-]{20,})",
    "xox": r"(?P<sure>xox[abeprs]-[\w-]{20,})",
    "AIza": r"(?P<sure>AIza[\w-]{30,})",
    "ya29.": r"(?P<sure>ya29\.[\w.-]{30,})",
    "AKIA": r"(?P<sure>AKIA[0-9A-Z]{16})\b",
    "ASIA": r"(?P<key>ASIA[0-9A-Z]{16})\b",
    "hf_": r"(?P<key>hf_[A-Za-z0-9]{30,})",
    "npm_": r"(?P<key>npm_[A-Za-z0-9]{30,})",
    "gsk_": r"(?P<sure>gsk_[A-Za-z0-9]{30,})",
    "xai-": r"(?P<key>xai-[A-Za-z0-9]{30,})",
    "pypi-AgE": r"(?P<sure>pypi-AgE[\w-]{30,})",
    "eyJ": r"(?<![\w-])(?P<sure>eyJ[\w-]{8,}\.eyJ[\w.-]{8,})",
    "PRIVATE KEY-----": r"PRIVATE KEY-----(?:\s|\\n)+(?P<sure>(?:[A-Za-z0-9+/=]{16,}+(?:\s|\\n)*+)++"
    r"(?:[A-Za-z0-9+/=]+(?=(?:\s|\\n)*-----))?)",
    "hooks.slack.com/": r"hooks\.slack\.com/\w+/(?P<sure>[\w/]{16,})",
    "/api/webhooks/": r"/api/webhooks/\d+/(?P<key>[\w-]{16,})",
    "://": r"://[^\s\0/:@\"']*:(?![${%<])(?P<sure>[^\s\0/?\"']+)@|://(?P<key>[\w.~-]{16,})@",
    "Bearer ": rf"Bearer (?P<key>{_KEY}{{16,}})",
    "Basic ": rf"(?i:authorization): Basic (?P<sure>{_KEY}{{8,}})",
    **{
        word: rf"{word}(?:=|\": ?(?=\"))[\"']?(?P<key>{_KEY}{{16,}})"
        for word in ("_KEY", "TOKEN", "SECRET", "PASSWORD")
    },
    **{
        word: rf"{word}(?:(?<=[?&_-]{word})=|(?<=-{word})(?:[ \0]|: ))(?P<key>{_KEY}{{16,}})"
        for word in ("key", "token", "secret", "password")
    },
}
"""Each pattern is tried only on a text that holds its word. The group `key` must also look random."""
_PLACEHOLDER = re.compile(r"\{\{|\{%|^\$\{?\w+\}?$")


class _Anchor(NamedTuple):
    """A piece of a credential that no ordinary text holds."""

    text: str
    before: str = ""
    after: str = ""
    """The rest of the credential, which is hidden as far as it stands beside the piece."""
    shown: int = 0
    """So many of the first characters are the credential's name, and stay."""


_anchors: dict[str, tuple[_Anchor, ...]] = {}
"""Anchors by their last `_SHORTEST` characters."""


def is_credential(name: str, value: str) -> bool:
    """Whether a variable's value must not be shown, even if it is too plain to be masked in other text."""
    is_sure = bool(_SURE_NAME.search(words := _words(name)))
    if (
        not value
        or _PLACEHOLDER.search(value)
        or not (is_sure or _LIKELY_NAME.search(words))
        or _is_path(value)
    ):
        return False
    # A name such as `sort_key` or TOKEN_URL leaves it to the value.
    is_long_key = words.endswith("_key") and name.isupper() and len(value) >= _SHORTEST_KEY
    return is_sure or ((is_long_key or looks_random(value)) and "://" not in value)


def looks_random(value: str) -> bool:
    is_one_word = len(value) >= _SHORTEST_KEY and len(value.split()) == 1
    return is_one_word and _changes(value) >= (3 if re.search(r"\d", value) else len(value) / 5)


def learn(variables: Mapping[str, object]) -> None:
    """Note the credentials among these variables, and in any tables or lists that they hold."""
    for name, value in variables.items():
        if isinstance(value, str):
            _learn_variable(name, value)
        elif isinstance(value, Mapping):
            learn(value)
        elif isinstance(value, list):
            for member in value:
                learn({name: member})


def learn_value(value: str) -> None:
    """Note a value that is known to be a credential."""
    parts = [part for part in re.findall(f"{_KEY}+", value) if looks_random(part)]
    spellings = json.dumps(value)[1:-1], quote(value, safe="", errors="replace"), unquote(value)
    for secret in {value.strip(), *parts, *spellings}:
        if _is_distinct(secret):
            for anchor in _anchors_of(secret):
                _add(anchor)


def forget() -> None:
    _anchors.clear()
    _learn_variable.cache_clear()


def mask(text: str) -> str:
    if len(text) < _SHORTEST:
        return text
    spans = _known_in(text) if _anchors else []
    # One search for all words is quicker in a short text, and a search for each in a long one.
    if len(text) > MARGIN or _any_word().search(text):
        spans += _shapes_in(text)
    if not spans:
        return text
    pieces, done = list[str](), 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += text[done:start], HIDDEN
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def masked_start(text: str, length: int) -> str:
    return mask(text[: length + MARGIN])[:length]


def masked_end(text: str, length: int) -> str:
    return mask(text[-length - MARGIN :])[-length:]


def masked_words(argv: Sequence[str]) -> list[str]:
    """Mask a command line as a whole, because a key may be known only by the flag before it."""
    line = "\0".join(argv)
    return list(argv) if (masked := mask(line)) == line else masked.split("\0")


@lru_cache(maxsize=1024)
def _learn_variable(name: str, value: str) -> None:
    if is_credential(name, value):
        learn_value(value)
        if len(value) >= _SHORTEST and not _is_distinct(value):
            _add(_Anchor(f"{name}={value}", shown=len(name) + 1))
    if "://" in value:
        for start, end in _shapes_in(value):
            learn_value(value[start:end])


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, but has no folder of its name, and no dot."""
    if value.startswith("/"):
        return "." in value or os.path.isdir("/" + value.split("/")[1])
    return value.startswith(("~/", "./", "../")) or bool(re.fullmatch(r"[\w./-]+\.(json|pem|txt)", value))


def _is_distinct(value: str) -> bool:
    """Whether the value is unlike a word or a number, which any text might hold by chance."""
    if re.fullmatch(r"[A-Z]?[a-z]*|[A-Z]*|[\d.]*", value):
        return len(value) >= _SHORTEST_KEY
    return len(value) >= (_SHORTEST_PHRASE if re.fullmatch(r"[a-z_. -]*", value) else _SHORTEST)


def _changes(text: str) -> int:
    return len(_CHANGE_OF_KIND.findall(text[:MARGIN]))


def _anchors_of(secret: str) -> Iterator[_Anchor]:
    """Yield the shortest start and end that look random. A vendor's prefix alone is no secret."""
    sizes = range(_SHORTEST, min(len(secret), MARGIN)) if looks_random(secret) else range(0)
    head = next((size for size in sizes if _changes(secret[:size]) >= 3), len(secret))
    tail = next((size for size in sizes if _changes(secret[-size:]) >= 3), len(secret))
    yield _Anchor(secret[:head], after=secret[head:])
    yield _Anchor(secret[-tail:], before=secret[:-tail])


def _add(anchor: _Anchor) -> None:
    if anchor not in (known := _anchors.get(end := anchor.text[-_SHORTEST:], ())):
        _anchors[end] = (*known, anchor)


def _known_in(text: str) -> list[tuple[int, int]]:
    ends: Iterable[str]
    # Each of a plan's items may have a key of its own, and then it is quicker to look up the text's pieces.
    if len(_anchors) > len(text):
        ends = {text[at : at + _SHORTEST] for at in range(len(text))} & _anchors.keys()
    else:
        ends = [end for end in list(_anchors) if end in text]
    return [span for end in ends for anchor in _anchors[end] for span in _spans_of(anchor, text)]


def _spans_of(anchor: _Anchor, text: str) -> Iterator[tuple[int, int]]:
    at = -1
    while (at := text.find(anchor.text, at + 1)) >= 0:
        end = at + len(anchor.text)
        start = at - _alike(anchor.before[::-1], text[max(0, at - len(anchor.before)) : at][::-1])
        end += _alike(anchor.after, text[end : end + len(anchor.after)])
        # A short piece can turn up by chance inside a longer word, such as a commit's id.
        is_short = end - start < _SHORTEST_PHRASE and (anchor.before or anchor.after)
        if not (is_short and text[start - 1 : start].isalnum() and text[end : end + 1].isalnum()):
            yield start + anchor.shown, end


def _alike(one: str, other: str) -> int:
    """How many characters two texts share at their start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


@cache
def _any_word() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, _SHAPES)))


def _shapes_in(text: str) -> Iterator[tuple[int, int]]:
    for word, pattern in _SHAPES.items():
        for found in re.finditer(pattern, text, re.ASCII) if word in text else ():
            group = found.lastgroup or "sure"
            if group == "sure" or (looks_random(found[group]) and not _is_path(found[group])):
                yield found.span(group)
