"""OpenAI's Responses API, as Codex uses it."""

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
    Usage,
    UsageLimit,
)
from fansup.simulator.wire import Json, Request, Response, new_id, text_of


def serves(route: str) -> bool:
    return route.endswith("/responses")


def model(request: Request) -> str:
    return str(request.body.get("model", ""))


def user_texts(body: Json) -> Iterator[str]:
    return (text_of(item["content"]) for item in _input(body) if item.get("role") == "user")


def tool_results(body: Json) -> Iterator[str]:
    return (text_of(item["output"]) for item in _input(body) if item.get("type") == "function_call_output")


def shell_call(request: Request, command: str) -> ToolCall:
    return ToolCall("exec_command", {"cmd": command})


def success(request: Request, reply: Served, text: str, calls: list[ToolCall]) -> Response:
    items = [_message(text)] if text or not calls else []
    items += [
        {
            "type": "function_call",
            "call_id": new_id("call"),
            # A tool in a namespace is called as NAMESPACE.NAME.
            **dict(zip(("name", "namespace"), reversed(call.name.split(".")), strict=False)),
            "arguments": json.dumps(dict(call.arguments)),
        }
        for call in calls
    ]
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {
            "cached_tokens": reply.cached_tokens,
            "cache_write_tokens": reply.written_tokens,
        },
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    response = {"id": new_id("resp"), "status": "completed", "output": items, "usage": usage}
    headers = (_usage_headers(reply.usage) if reply.usage else {}) | bucket_headers(reply.rate_limits)
    return Response(200, _events(response, items) if request.streams else response, headers)


def failure(request: Request, reply: Failure) -> Response:
    overloaded = _error(
        "service_unavailable_error", "Our servers are currently overloaded.", code="server_is_overloaded"
    )
    match reply:
        case Throttled(retry_after, limits):
            message = f"Rate limit reached for {model(request)}. Please try again in {retry_after:g}s."
            error = _error("requests", message, code="rate_limit_exceeded")
            return Response(429, error, {"retry-after": f"{retry_after:g}", **bucket_headers(limits)})
        case UsageLimit(resets_at, window):
            message = "The usage limit has been reached"
            error = _error("usage_limit_reached", message, plan_type="plus", resets_at=math.ceil(resets_at))
            return Response(429, error, _usage_headers(Usage(1.0, resets_at, window)))
        case Unauthorised():
            error = _error("invalid_request_error", "Incorrect API key provided.", code="invalid_api_key")
            return Response(401, error)
        case ServerError():
            return Response(
                500, _error("server_error", "The server had an error while processing your request.")
            )
        case OverloadedInStream(text) if request.streams:
            response = {"id": new_id("resp"), "status": "failed", **overloaded}
            return Response(200, _events(response, [_message(text)] if text else []))
        case _:
            return Response(503, overloaded)


def bucket_headers(limits):
    headers = {}
    for one in limits:
        minutes, seconds = divmod(one.full_in, 60)
        reset = f"{minutes:.0f}m{seconds:.3f}s".removeprefix("0m")
        fields = {"limit": f"{one.limit:.0f}", "remaining": f"{one.remaining:.0f}", "reset": reset}
        name = one.name.removeprefix("input-")
        headers |= {f"x-ratelimit-{field}-{name}": value for field, value in fields.items()}
    return headers


def _input(body: Json) -> list[Json]:
    items = body.get("input", [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "id": new_id("msg"), "content": content}


def _events(response: Json, items: list[Json]) -> list[Json]:
    return [
        {"type": "response.created", "response": {"id": response["id"]}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{response['status']}", "response": response},
    ]


def _usage_headers(usage: Usage) -> dict[str, str]:
    return {
        "x-codex-primary-used-percent": f"{usage.used * 100:g}",
        "x-codex-primary-window-minutes": str(5 * 60 if usage.window == "five_hour" else 7 * 24 * 60),
        "x-codex-primary-reset-at": str(math.ceil(usage.resets_at)),
    }


def _error(kind: str, message: str, **details: object) -> Json:
    return {"error": {"type": kind, "message": message, **details}}
