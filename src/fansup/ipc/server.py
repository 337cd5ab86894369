"""The supervisor's end of the socket.

Publishing never waits. Each client has a backlog in which a unit's newer record replaces its older one,
so a client that is slow or suspended costs bounded memory and holds nothing up.
"""

import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio.abc import SocketStream, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from fansup.common.errors import UserError
from fansup.common.json_codec import ENCODER
from fansup.core.commands import Command, Reload
from fansup.core.events import Event
from fansup.core.model import Unit
from fansup.core.overview import Overview
from fansup.ipc.address import address
from fansup.ipc.messages import LONGEST_MESSAGE, VERSION, FromClient, Hello, Reply, Request, Update, Watch

KEPT_EVENTS = 200
_HUNG_UP = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError)
_decode = msgspec.json.Decoder(FromClient).decode


class _Connection:
    def __init__(self) -> None:
        self.watching = self.owner = self.stale = self.sending = False
        self.units: dict[str, Unit] = {}
        self.events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self.replies: list[Hello | Reply] = []
        self.news = anyio.Event()

    def answer(self, reply: Hello | Reply) -> None:
        self.replies.append(reply)
        self.news.set()


class Server:
    def __init__(
        self,
        path: Path,
        units: Callable[[], Iterable[Unit]],
        execute: Callable[[Command], Awaitable[str]],
        wake: Callable[[], None],
    ) -> None:
        """Bind the socket at once, so that a client can connect before `serve` runs."""
        self._path, self._units, self._execute, self._wake = path, units, execute, wake
        self._clients: set[_Connection] = set()
        self._history: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._overview = Overview()
        self.had_owner = False
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            with address(path) as name:
                self._socket.bind(name)
            path.chmod(0o600)
        except OSError as error:
            self._socket.close()
            raise UserError(f"{path}: cannot make the run's socket: {error}. Try --state-dir.") from None
        self._socket.listen()
        self._socket.setblocking(False)

    @property
    def has_owner(self) -> bool:
        return any(client.owner for client in self._clients)

    @property
    def is_watched(self) -> bool:
        return any(client.watching for client in self._clients)

    def publish(self, overview: Overview, units: dict[str, Unit], events: list[Event]) -> None:
        self._overview = overview
        self._history.extend(events)
        for client in self._clients:
            if client.watching:
                client.units.update(units)
                client.events.extend(events)
                client.stale = True
                client.news.set()

    async def flush(self) -> None:
        """Give clients a moment to take the last update."""
        with anyio.move_on_after(2):
            await anyio.sleep(0.01)
            while any(client.stale or client.replies or client.sending for client in self._clients):
                await anyio.sleep(0.01)

    async def serve(self) -> None:
        try:
            async with anyio.create_task_group() as self._tasks:
                while True:
                    await anyio.wait_readable(self._socket)
                    try:
                        connection, _ = self._socket.accept()
                    except OSError:
                        await anyio.sleep(0.1)  # The descriptors have run out, or the client has left.
                    else:
                        self._tasks.start_soon(self._attend, await UNIXSocketStream.from_socket(connection))
        finally:
            self._socket.close()
            with suppress(OSError):
                self._path.unlink()

    async def _attend(self, stream: SocketStream) -> None:
        client = _Connection()
        self._clients.add(client)
        try:
            async with stream, anyio.create_task_group() as tasks:
                tasks.start_soon(self._send, client, stream)
                with suppress(*_HUNG_UP, anyio.DelimiterNotFound, msgspec.DecodeError):
                    await self._receive(client, BufferedByteReceiveStream(stream))
                tasks.cancel_scope.cancel()
        finally:
            self._clients.remove(client)
            self._wake()

    async def _receive(self, client: _Connection, lines: BufferedByteReceiveStream) -> None:
        while True:
            message = _decode(await lines.receive_until(b"\n", LONGEST_MESSAGE))
            if isinstance(message, Hello):
                client.answer(Hello(VERSION))
            elif isinstance(message, Watch):
                client.watching = client.stale = True
                client.owner = message.owner
                self.had_owner |= message.owner
                client.units = {unit.id: unit for unit in self._units()}
                client.events.extend(self._history)
                self._wake()
                client.news.set()
            elif isinstance(message.command, Reload):
                # A reload may take minutes, during which the cockpit's other keys must work.
                self._tasks.start_soon(self._answer, client, message)
            else:
                await self._answer(client, message)

    async def _answer(self, client: _Connection, request: Request) -> None:
        try:
            if request.expires_at and time.time() > request.expires_at:
                raise UserError("the command came too late, and was not carried out.")
            client.answer(Reply(request.number, True, await self._execute(request.command)))
        except UserError as error:
            client.answer(Reply(request.number, False, str(error)))

    async def _send(self, client: _Connection, stream: SocketStream) -> None:
        seq = 0
        with suppress(*_HUNG_UP):
            while True:
                await client.news.wait()
                client.news = anyio.Event()
                # The update goes first, so that a client sees a command's effect along with its reply.
                messages: list[Update | Hello | Reply] = []
                if client.stale:
                    seq += 1
                    messages.append(Update(seq, self._overview, [*client.units.values()], [*client.events]))
                data = ENCODER.encode_lines(messages + client.replies)
                client.stale, client.sending, client.units, client.replies = False, True, {}, []
                client.events.clear()
                await stream.send(data)
                client.sending = False
