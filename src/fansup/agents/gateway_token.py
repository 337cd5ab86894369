"""Carrying the gateway's token in a header, for an agent that takes the gateway's address as an argument.

Other users can read a command line, so the address there has `-` in the token's place. The agent reads the
token from a variable and sends it in a header, which the gateway takes off again.
"""

from urllib.parse import urlsplit

IN_A_HEADER = "-"
OWN_HEADER, OWN_VARIABLE = "x-fansup-token", "FANSUP_GATEWAY_TOKEN"
PROJECT_HEADER, PROJECT_VARIABLE = "openai-project", "OPENAI_PROJECT"
"""Codex's built-in provider accepts no new header, so the token goes before the value of one that it has."""


def token_of(url: str) -> str:
    return urlsplit(url).path.split("/")[1]


def without_token(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=f"/{IN_A_HEADER}/{parts.path.split('/', 2)[2]}").geturl()


def take_token(headers: list[tuple[bytes, bytes]]) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """Return a request's token, and the headers that the agent would have sent without the gateway."""
    for carrier in OWN_HEADER.encode(), PROJECT_HEADER.encode():
        if value := next((value for name, value in headers if name == carrier), None):
            token, _, own = value.partition(b" ")
            others = [header for header in headers if header[0] != carrier]
            return token, [*others, (carrier, own)] if own else others
    return b"", headers
