"""A request as scripts see it, a response as it is sent, and what a wire format does between the two."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from fansup.simulator.replies import Failure, Served, ToolCall

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    time: float
    """When it arrived, as a Unix time."""
    path: str
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: Json = field(repr=False)
    format: "Format" = field(repr=False)

    @property
    def model(self) -> str:
        return self.format.model(self)

    @property
    def user_text(self) -> str:
        """The text of all the user's turns. Real CLIs put context of their own there too."""
        return "\n".join(self.format.user_texts(self.body))

    @property
    def tool_results(self) -> list[str]:
        return list(self.format.tool_results(self.body))

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream")) or ":streamGenerateContent" in self.path


@dataclass(frozen=True)
class Response:
    status: int
    content: Json | list[Json]
    """A list is sent as server-sent events."""
    headers: Mapping[str, str] = field(default_factory=dict)

    def chunks(self) -> list[bytes]:
        if isinstance(self.content, dict):
            return [json.dumps(self.content).encode()]
        return [
            (
                (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            ).encode()
            for event in self.content
        ]


class Format(Protocol):
    """One provider's API. Each module that speaks one satisfies this."""

    def serves(self, route: str) -> bool: ...
    def model(self, request: Request) -> str: ...
    def user_texts(self, body: Json) -> Iterable[str]: ...
    def tool_results(self, body: Json) -> Iterable[str]: ...
    def shell_call(self, request: Request, command: str) -> ToolCall: ...
    def success(self, request: Request, reply: Served, text: str, calls: list[ToolCall]) -> Response: ...
    def failure(self, request: Request, reply: Failure) -> Response: ...


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def text_of(content: str | list[Json]) -> str:
    """Return the text of a message's content, which is either a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)
