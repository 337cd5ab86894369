"""The gateway's address on loopback, and who gets past it.

A request's path is `/TOKEN/TAG/...`. The token keeps out the machine's other users and web pages, the tag
says whose request it is, and the rest is the path at the upstream.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import threading
import traceback
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import anyio
import httpx
import uvicorn

from fansup.common.errors import UserError
from fansup.core.policy import Backoff
from fansup.gateway import anthropic
from fansup.gateway.exchange import Declined, Exchange, Receive, Send
from fansup.gateway.listener import GatewayListener
from fansup.gateway.proxy_settings import LOOPBACK, around_the_proxy
from fansup.gateway.relay import Relay
from fansup.gateway.upstream import Upstream, check_upstream, default_upstream

__all__ = ["Gateway", "check_upstream", "default_upstream"]

_BACKLOG = 2048
_KEEP_ALIVE = 3600
"""This is longer than any client's keep-alive, so that the gateway never closes a connection in use."""
_TIDY_EVERY = 15.0


class Gateway:
    """Listens from the start, so a client may connect before `serve` runs. It serves once.

    `environ` holds the proxy and CA settings for the way upstream.
    """

    def __init__(
        self,
        listener: GatewayListener,
        backoff: Backoff,
        *,
        port: int = 0,
        token: str | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._listener, self._environ = listener, environ
        self._relay = Relay(listener, backoff)
        self._upstreams: dict[str, Upstream] = {}
        self._socket = _listen(port)
        self.port: int = self._socket.getsockname()[1]
        self.token = token or secrets.token_hex(16)

    def url(self, tag: str) -> str:
        return f"http://{LOOPBACK}:{self.port}/{self.token}/{quote(tag, safe='', errors='surrogateescape')}"

    def variables(self, tag: str, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that send a child's requests here, given the child's `environ`."""
        return {anthropic.BASE_URL_VARIABLE: self.url(tag), **around_the_proxy(environ)}

    def close(self) -> None:
        """Free the port of a gateway that will not serve. `serve` does so by itself."""
        self._socket.close()

    @contextlib.contextmanager
    def in_thread(self) -> Iterator[None]:
        """Serve from another thread, so that nothing which the caller does can stall a stream."""
        loop = asyncio.new_event_loop()
        # The default handler prints, and the terminal belongs to the TUI or to the user's command.
        loop.set_exception_handler(lambda _loop, context: _log_fault(context.get("exception")))
        task = loop.create_task(self.serve())

        def run() -> None:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(loop.shutdown_asyncgens())

        thread = threading.Thread(target=run, name="gateway", daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()
            self.close()
        if not task.cancelled():
            task.result()

    async def serve(self) -> None:
        """Serve until cancelled. Requests that are under way are then cut off."""
        config = uvicorn.Config(
            self._handle,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.CRITICAL + 1,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        config.load()
        # uvicorn's own `serve` is avoided, because it takes over the signals and wakes ten times a second.
        server = uvicorn.Server(config)
        server.lifespan, server.servers = config.lifespan_class(config), []
        try:
            with anyio.CancelScope(shield=True):
                await server.startup([self._socket])
            while True:
                await anyio.sleep(_TIDY_EVERY)
                for upstream in list(self._upstreams.values()):
                    await upstream.close_idle()
        finally:
            with anyio.move_on_after(2, shield=True):
                await self._stop(server)

    async def _stop(self, server: uvicorn.Server) -> None:
        for listening in server.servers:
            listening.close()
        self.close()
        state = server.server_state
        # Closing a connection looks to its request like the client hanging up, so each ends in the usual way.
        while state.connections or state.tasks:
            for connection in list(state.connections):
                connection.transport.abort()
            await anyio.sleep(0.005)
        for upstream in self._upstreams.values():
            await upstream.close_idle(longer_than=0)

    async def _handle(self, scope: Any, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            await self._forward(exchange)
        except Declined as reason:
            await exchange.decline(reason)
        except UserError as error:
            await exchange.decline(Declined(502, str(error)))
        except Exception as error:
            _log_fault(error)
            await exchange.decline(Declined(500, f"internal error ({type(error).__name__})."))

    async def _forward(self, exchange: Exchange) -> None:
        tag, path, upstream = self._resolve(exchange.path)
        try:
            url = upstream.url(path + b"?" + exchange.query if exchange.query else path)
        except httpx.InvalidURL:
            raise Declined(400, "the path is not valid.") from None
        if not await exchange.read_body():
            return
        answer = partial(self._relay.side_request, exchange, upstream, url)
        if anthropic.asks_a_model(exchange.method, path):
            answer = partial(self._relay.model_request, exchange, upstream, url, tag)

        async def cancel_at_hang_up() -> None:
            await exchange.hang_up()
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(cancel_at_hang_up)
                await answer()
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    def _resolve(self, path: bytes) -> tuple[str, bytes, Upstream]:
        token, _, rest = path.removeprefix(b"/").partition(b"/")
        quoted, slash, rest = rest.partition(b"/")
        tag = unquote(quoted, errors="surrogateescape")
        address = self._listener.upstream(tag) if secrets.compare_digest(token, self.token.encode()) else None
        # With `..` a request could leave the upstream's base path.
        if address is None or ".." in unquote(rest).split("/"):
            raise Declined(404, "there is nothing at this address.")
        if address not in self._upstreams:
            self._upstreams[address] = Upstream(address, self._environ)
        return tag, slash + rest, self._upstreams[address]


def _log_fault(error: BaseException | None) -> None:
    """Log where an error was raised, and never its text, which could quote a header."""
    frames = "".join(traceback.format_tb(error.__traceback__)) if error else ""
    logging.getLogger("fansup").debug("the gateway raised %s\n%s", type(error).__name__, frames)


def _listen(port: int) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        # asyncio turns off Nagle's delay only on sockets that name their protocol.
        listener = on_failure.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((LOOPBACK, port))
        listener.listen(_BACKLOG)
        on_failure.pop_all()
    return listener
