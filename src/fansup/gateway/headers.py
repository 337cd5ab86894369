"""Which headers the gateway forwards, and which hold credentials that it must never log or report."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl

Headers = list[tuple[bytes, bytes]]

_OF_ONE_HOP = frozenset(
    {
        b"connection",
        b"expect",
        b"host",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|password")
_SHORTEST_SECRET = 6
_OF_AN_ACCOUNT = (
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "openai-organization",
    "openai-project",
)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the headers that a proxy passes on: all but those that describe one connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    dropped = set(_OF_ONE_HOP)
    for name, value in lowered:
        if name == b"connection":
            dropped.update(word.strip() for word in value.lower().split(b","))
        elif name == b"transfer-encoding":
            dropped.add(b"content-length")
    return [header for header in lowered if header[0] not in dropped]


def by_name(headers: Headers) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}


def credentials(headers: Mapping[str, str], query: bytes) -> list[str]:
    """The words of a request that may be secret. Gemini also takes its key in the query."""
    values = (
        value
        for name, value in (*headers.items(), *parse_qsl(query.decode("latin-1")))
        if _SECRET_NAME.search(name)
    )
    words = (word for value in values for word in value.removeprefix("Bearer ").split())
    return [word for word in words if len(word) >= _SHORTEST_SECRET]


def account_of(headers: Mapping[str, str], query: bytes) -> int:
    """Hash a request's credentials, to tell accounts apart without keeping any credential."""
    return hash((*map(headers.get, _OF_AN_ACCOUNT), *credentials({}, query)))


def without(secrets: Iterable[str], text: str) -> str:
    """Remove secrets from a text, because some providers quote a refused key in their error."""
    for word in secrets:
        text = text.replace(word, "[hidden]")
    return text
