"""A model provider on loopback that answers as a script tells it to.

Each request calls the script in a thread of its own, so a script may block to hold a request open.
"""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self

from fansup.simulator import anthropic
from fansup.simulator.replies import Answer, Raw, Reply, Served, ServerError, Shell, Tools
from fansup.simulator.wire import Format, Request, Response

Script = Callable[[Request], Reply]


@dataclass(frozen=True)
class SideRequest:
    """A request that asks no model for an answer, such as a token count."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes


SideScript = Callable[[SideRequest], Raw]


class Provider:
    """Serves inside a `with` block, on whose end an exception from the script is raised.

    `requests` holds the model requests in order of arrival; a long benchmark can do without (`record`).
    `side` answers all other requests, in place of the usual token count or 404. With `tls` it speaks HTTPS.
    """

    formats: tuple[Format, ...] = (anthropic,)

    def __init__(
        self,
        script: Script,
        *,
        record: bool = True,
        side: SideScript | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.script = script
        self._side, self._tls = side, tls
        self.requests: list[Request] = []
        self._record = record
        self._script_error: Exception | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(self._respond, self._side, self.formats)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.close()
        self._closed.set()
        if self._script_error:
            raise self._script_error

    @property
    def connections(self) -> int:
        """Count the open connections. One whose script is blocked counts until it next reads or writes."""
        return len(self._server.connections)

    def _respond(self, request: Request) -> Response | Raw:
        if self._record:
            self.requests.append(request)
        try:
            reply = self.script(request)
        except Exception as error:
            self._script_error = self._script_error or error
            reply = ServerError()
        if isinstance(reply, Served) and reply.delay:
            self._closed.wait(reply.delay)
        wire = request.format
        match reply:
            case Raw():
                return reply
            case Answer():
                return wire.success(request, reply, reply.text, [])
            case Shell():
                return wire.success(request, reply, "", [wire.shell_call(request, reply.command)])
            case Tools():
                return wire.success(request, reply, reply.text, list(reply.calls))
            case _:
                return wire.failure(request, reply)


# The server of http.server is avoided, because its lookup of the host's name can take seconds.
class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        respond: Callable[[Request], Response | Raw],
        side: SideScript | None,
        formats: tuple[Format, ...],
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.side, self.formats = respond, side, formats
        self.connections: set[socket.socket] = set()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        # Agents are stopped in mid-request as a matter of course.
        with contextlib.suppress(OSError):
            super().handle()

    def finish(self) -> None:
        self.server.connections.discard(self.connection)
        with contextlib.suppress(OSError):
            self.wfile.close()
        self.rfile.close()

    def log_message(self, format: str, *args: object) -> None:
        """Say nothing: the terminal belongs to whoever started the provider."""

    def do_GET(self) -> None:
        # Codex tries a WebSocket first, and falls back at once only on 426.
        self._aside(b"", _rejection(426 if "upgrade" in self.headers else 404, "Not found"))

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        sent = b""
        try:
            sent = self._read_body()
            body = json.loads(sent)
        except ValueError:
            body = None
        route = self.path.partition("?")[0]
        wire = next((wire for wire in self.server.formats if wire.serves(route)), None)
        if route.endswith(("/count_tokens", ":countTokens")):
            tokens = Served().input_tokens
            self._aside(sent, Response(200, {"input_tokens": tokens, "totalTokens": tokens}))
        elif wire is None:
            self._aside(sent, _rejection(404, "Not found"))
        elif not isinstance(body, dict):
            self._send(_rejection(400, "The body is not a JSON object"))
        else:
            self._send(self.server.respond(Request(time.time(), self.path, self._headers(), body, wire)))

    def _aside(self, body: bytes, usual: Response) -> None:
        side = self.server.side
        self._send(side(SideRequest(self.command, self.path, self._headers(), body)) if side else usual)

    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _send(self, response: Response | Raw) -> None:
        if isinstance(response, Raw):
            self._trickle(response)
            return
        chunks = response.chunks()
        if isinstance(response.content, list):
            framing = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
            chunks = [b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (*chunks, b"")]
        else:
            framing = {"content-type": "application/json", "content-length": str(len(chunks[0]))}
        self.send_response(response.status)
        for name, value in {**framing, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines(chunks)

    def _trickle(self, raw: Raw) -> None:
        self.send_response_only(raw.status)
        for name, value in (*raw.headers, ("transfer-encoding", "chunked")):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.flush()
        if self.command != "HEAD":
            for chunk in filter(None, raw.chunks):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                self.wfile.flush()
            self.wfile.write(b"0\r\n\r\n")


def _rejection(status: int, message: str) -> Response:
    return Response(status, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})
