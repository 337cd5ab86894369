"""What a supervisor and its gateway's process tell each other, as lines of JSON on two pipes."""

import os
from typing import Any, Generic, TypeVar

import msgspec

from fansup.core.policy import Backoff
from fansup.gateway.listener import Report

Message = TypeVar("Message")


class Setup(msgspec.Struct, tag=True):
    """This is the first message. It carries the token, because other users can read a command line."""

    token: str
    backoff: Backoff


class Opened(msgspec.Struct, tag=True):
    """An attempt has started, and the requests under its tag go to this upstream until it is `Closed`."""

    tag: str
    attempt: int
    upstream: str
    pool: str
    has_fallback: bool


class Closed(msgspec.Struct, tag=True):
    tag: str


class Pace(msgspec.Struct, tag=True):
    pool: str
    stagger: float = 0
    jitter: float = 0
    throttled_until: float = 0


Order = Setup | Opened | Closed | Pace


class News(msgspec.Struct):
    tag: str
    attempt: int
    event: Report


def line(message: Order | News) -> bytes:
    return msgspec.json.encode(message, enc_hook=float) + b"\n"


class Inbox(Generic[Message]):
    def __init__(self, descriptor: int, kinds: Any) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor, self._decoder, self._rest = descriptor, msgspec.json.Decoder(kinds), b""
        self.has_ended = False

    def take(self) -> list[Message]:
        """Return the whole lines that have arrived, without waiting."""
        chunks = [self._rest]
        try:
            while chunk := os.read(self._descriptor, 1 << 16):
                chunks.append(chunk)
            self.has_ended = True
        except BlockingIOError:
            pass
        whole, _, self._rest = b"".join(chunks).rpartition(b"\n")
        return self._decoder.decode_lines(whole)
