"""A client's end of the socket. Calls block, so `ctl` needs no event loop, and the cockpit uses a thread."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

import msgspec

from fansup.common.errors import UserError
from fansup.common.json_codec import decoder
from fansup.core.commands import Command
from fansup.ipc.address import address
from fansup.ipc.messages import VERSION, FromClient, FromSupervisor, Hello, Reply, Request, Watch

_decode: Callable[[bytes], FromSupervisor] = decoder(FromSupervisor)
_HELLO = msgspec.json.encode(Hello(VERSION)) + b"\n"


class OtherVersion(UserError):
    def __init__(self, plan: str) -> None:
        super().__init__(
            "this run was started by another version of fansup. "
            f"End it with `fansup stop {plan}`, and then carry it on with `fansup run {plan}`."
        )


class NoAnswer(UserError):
    def __init__(self) -> None:
        super().__init__("the supervisor did not answer. It may be suspended.")


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._numbers = count(1)

    @classmethod
    def connect(cls, path: Path) -> Self | None:
        """Connect to a supervisor of any version. Returns None if no supervisor is listening."""
        return cls(connection) if (connection := _dial(path)) else None

    @classmethod
    def connect_checked(cls, path: Path, plan: str, patience: float = 30) -> Self | None:
        """Like `connect`, but raise OtherVersion unless the supervisor has this client's version."""
        if not (connection := _dial(path)):
            return None
        with connection:
            connection.settimeout(patience)
            try:
                connection.sendall(_HELLO)
                answer = connection.recv(len(_HELLO))
            except TimeoutError:
                raise NoAnswer from None
            except OSError:
                return None  # The supervisor exited before it read the greeting.
            if answer == _HELLO:
                connection.settimeout(None)
                return cls(connection.dup())
        # A supervisor also hangs up when it exits, but then it stops listening too.
        if not (connection := _dial(path)):
            return None
        connection.close()
        raise OtherVersion(plan)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, which also ends `messages` in another thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _write(self, message: FromClient) -> None:
        # A supervisor that has gone shows as the end of `messages`.
        with suppress(OSError):
            self._socket.sendall(msgspec.json.encode(message) + b"\n")

    def watch(self, owner: bool = False) -> None:
        self._write(Watch(owner))

    def send(self, command: Command, expires_at: float | None = None) -> int:
        """Send a command, and return the number that its reply will carry."""
        number = next(self._numbers)
        self._write(Request(number, command, expires_at))
        return number

    def messages(self) -> Iterator[FromSupervisor]:
        """Yield the supervisor's messages until it exits."""
        with suppress(OSError), self._socket.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    yield _decode(line)

    def ask(self, command: Command, patience: float = 30, expires: bool = True) -> str:
        self._socket.settimeout(patience)
        number = self.send(command, time.time() + patience if expires else None)
        for message in self.messages():
            if isinstance(message, Reply) and message.number == number:
                if not message.ok:
                    raise UserError(message.message)
                return message.message
        raise NoAnswer


def _dial(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with address(path) as name:
            connection.connect(name)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise UserError(f"{path}: only the user who started this run can steer it.") from None
        return None
    return connection
