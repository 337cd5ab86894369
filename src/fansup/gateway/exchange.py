"""The client's side of one exchange, over ASGI."""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import httpx

from fansup.gateway.apis.anthropic import STATUSES
from fansup.gateway.headers import Headers, by_name

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

LARGEST_BODY = 64 * 1024 * 1024


class Declined(Exception):
    """The gateway answers the client itself, with this status and message."""

    def __init__(self, status: int, message: str, *, worth_retrying: bool = False) -> None:
        super().__init__(message)
        self.status, self.worth_retrying = status, worth_retrying


class Body(httpx.AsyncByteStream):
    """A request's body. It can be sent many times, and be freed while httpx still holds the request."""

    def __init__(self) -> None:
        self.content = b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.content


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.arrived = time.monotonic()
        self.method: str = scope["method"]
        self.path: bytes = scope["raw_path"]
        self.query: bytes = scope["query_string"]
        self.raw_headers: Headers = scope["headers"]
        self.headers = by_name(self.raw_headers)
        self.body = Body()
        self._receive, self._send = receive, send
        self.answering = False

    async def read_body(self) -> bool:
        """Read the request's whole body. Returns False if the client hung up first."""
        chunks, size, announced = [], 0, int(self.headers.get("content-length", 0))
        while max(size, announced) <= LARGEST_BODY:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                return False
            chunks.append(message["body"])
            size += len(chunks[-1])
            if not message["more_body"] and size <= LARGEST_BODY:
                self.body.content = b"".join(chunks)
                return True
        raise Declined(413, f"the request is too large: the most is {LARGEST_BODY >> 20} MB.")

    async def hang_up(self) -> None:
        """Wait until the client hangs up, or the response has ended."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def begin(self, status: int, headers: Headers) -> None:
        self.answering = True
        # The request is never sent again once its response has begun, so its body can be freed.
        self.body.content = b""
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def decline(self, reason: Declined) -> None:
        """Answer with an error. If a response has already begun, cut the connection, as the provider did."""
        if self.answering:
            return
        # The clients of all the supported APIs read the message from `error.message`.
        kind = next((kind for kind, status in STATUSES.items() if status == reason.status), "api_error")
        error = {"type": kind, "code": reason.status, "message": f"fansup gateway: {reason}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-should-retry", b"true" if reason.worth_retrying else b"false"),
        ]
        await self.begin(reason.status, headers)
        await self.write(body, last=True)
