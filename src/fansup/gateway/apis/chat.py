"""OpenAI's Chat Completions API, which many other providers speak too."""

import msgspec

from fansup.common.json_fields import Record, record, records
from fansup.gateway.apis import base, openai
from fansup.gateway.apis.base import Named, Outline, Part, last_count
from fansup.gateway.pacing.buckets import AnswerTokens

judge, usage, readings = openai.judge, openai.usage, openai.readings


class _Body(msgspec.Struct):
    model: str | None = None
    messages: list[base.Turn] = []
    max_tokens: int | None = None
    max_completion_tokens: int | None = None


def serves(path: str) -> bool:
    return path.endswith("/chat/completions")


def outline(path: str, headers: Named, body: bytes) -> Outline:
    asked = base.decode(body, _Body)
    is_first = all(turn.role != "assistant" for turn in asked.messages)
    cap = max(0, asked.max_completion_tokens or asked.max_tokens or 0)
    return Outline(asked.model or "", base.conversation(headers), is_first, base.patience(headers), cap)


def part(name: str, data: Record) -> Part:
    if name == "error" or data.get("error"):
        return Part.ERROR
    return (
        Part.PREAMBLE if "choices" in data and all(map(_is_empty, records(data["choices"]))) else Part.CONTENT
    )


def tokens(text: str) -> AnswerTokens | None:
    """A stream has the counts only if its client asked for them."""
    total = last_count(text, "prompt_tokens")
    return AnswerTokens(total, 0, last_count(text, "completion_tokens")) if total else None


def _is_empty(choice: Record) -> bool:
    """Whether a choice has no content, as in a stream's first chunk, which only names the role."""
    said = [value for key, value in record(choice.get("delta")).items() if key != "role"]
    return not (any(said) or choice.get("finish_reason"))
