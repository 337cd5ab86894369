"""Google's Gemini API, as the Gemini CLI uses it."""

import json
import math
from collections.abc import Iterator

from fansup.simulator.replies import (
    Failure,
    OverloadedInStream,
    Served,
    ServerError,
    Throttled,
    ToolCall,
    Unauthorised,
    UsageLimit,
)
from fansup.simulator.wire import Json, Request, Response, text_of


def serves(route: str) -> bool:
    return route.endswith((":generateContent", ":streamGenerateContent"))


def model(request: Request) -> str:
    return request.path.rpartition("/models/")[2].partition(":")[0]


def user_texts(body: Json) -> Iterator[str]:
    for turn in body.get("contents", []):
        if turn.get("role", "user") == "user" and (text := text_of(turn["parts"])):
            yield text


def tool_results(body: Json) -> Iterator[str]:
    for turn in body.get("contents", []):
        for part in turn["parts"]:
            if "functionResponse" in part:
                result = part["functionResponse"]["response"]
                yield result["output"] if isinstance(result.get("output"), str) else json.dumps(result)


def shell_call(request: Request, command: str) -> ToolCall:
    return ToolCall("run_shell_command", {"command": command})


def success(request: Request, reply: Served, text: str, calls: list[ToolCall]) -> Response:
    parts: list[Json] = [{"text": text}] if text or not calls else []
    parts += [{"functionCall": {"name": call.name, "args": dict(call.arguments)}} for call in calls]
    chunk = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        },
    }
    return Response(200, [chunk] if request.streams else chunk)


def failure(request: Request, reply: Failure) -> Response:
    overloaded = _error(503, "UNAVAILABLE", "The model is overloaded. Please try again later.")
    match reply:
        case Throttled(retry_after):
            return _throttle(retry_after)
        case UsageLimit(resets_at):
            return _usage_limit(max(1, math.ceil(resets_at - request.time)))
        case Unauthorised():
            return Response(
                401, _error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
            )
        case ServerError():
            return Response(500, _error(500, "INTERNAL", "An internal error has occurred."))
        case OverloadedInStream(text) if request.streams:
            content = {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}
            return Response(200, [content, overloaded] if text else [overloaded])
        case _:
            return Response(503, overloaded)


def _throttle(seconds: float) -> Response:
    message = (
        "You exceeded your current quota, please check your plan and billing details.\n"
        f"Please retry in {seconds:g}s."
    )
    quota = _detail("QuotaFailure", violations=[{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel"}])
    retry = _detail("RetryInfo", retryDelay=f"{seconds:g}s")
    return Response(429, _error(429, "RESOURCE_EXHAUSTED", message, quota, retry))


def _usage_limit(seconds: int) -> Response:
    hours, minutes = divmod(seconds // 60, 60)
    wait = f"{hours}h{minutes}m{seconds % 60}s".removeprefix("0h").removeprefix("0m")
    message = f"You have exhausted your capacity on this model. Your quota will reset after {wait}."
    # The CLI takes the reason at its word only when it comes from this domain.
    reason = _detail("ErrorInfo", reason="QUOTA_EXHAUSTED", domain="cloudcode-pa.googleapis.com")
    retry = _detail("RetryInfo", retryDelay=f"{seconds}s")
    return Response(429, _error(429, "RESOURCE_EXHAUSTED", message, reason, retry))


def _detail(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}


def _error(code: int, status: str, message: str, *details: Json) -> Json:
    return {"error": {"code": code, "message": message, "status": status, "details": list(details)}}
