"""Which headers cross the gateway, and which of them must never be repeated."""

import re
from collections.abc import Iterable, Mapping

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


def without_credentials(text: str, headers: Mapping[str, str]) -> str:
    """Remove the request's key from a text, because some providers quote a refused key in their error."""
    for name, value in headers.items():
        if _SECRET_NAME.search(name):
            for word in value.removeprefix("Bearer ").split():
                if len(word) >= _SHORTEST_SECRET:
                    text = text.replace(word, "[hidden]")
    return text
