"""OpenAI's Responses API."""

import msgspec

from fansup.common.json_fields import Record, string
from fansup.gateway.apis import base, openai
from fansup.gateway.apis.base import Named, Outline, Part, last_count
from fansup.gateway.pacing.buckets import AnswerTokens

judge, usage, readings = openai.judge, openai.usage, openai.readings

_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "keepalive", "codex.rate_limits")


class _Item(msgspec.Struct, gc=False):
    role: str = ""
    type: str = "message"


class _Body(msgspec.Struct):
    model: str | None = None
    input: str | list[_Item] = ""
    previous_response_id: str | None = None
    max_output_tokens: int | None = None


def serves(path: str) -> bool:
    return path in ("/v1/responses", "/responses")


def outline(path: str, headers: Named, body: bytes) -> Outline:
    asked = base.decode(body, _Body)
    items = [] if isinstance(asked.input, str) else asked.input
    has_spoken = asked.previous_response_id or any(
        i.role == "assistant" or i.type != "message" for i in items
    )
    conversation = base.conversation(headers, "session-id", "thread-id")
    cap = max(0, asked.max_output_tokens or 0)
    return Outline(asked.model or "", conversation, not has_spoken, base.patience(headers), cap)


def part(name: str, data: Record) -> Part:
    name = name or string(data.get("type"))
    if name in ("error", "response.failed") or data.get("error"):
        return Part.ERROR
    return Part.PREAMBLE if name in _PREAMBLE else Part.CONTENT


def tokens(text: str) -> AnswerTokens | None:
    """Cached tokens count toward OpenAI's limits like any others."""
    total = last_count(text, "input_tokens")
    return AnswerTokens(total, 0, last_count(text, "output_tokens")) if total else None
