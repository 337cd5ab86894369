"""What crosses the socket, as one JSON object a line.

The supervisor sends a snapshot and then numbered updates. A client sends requests, and each gets a reply.
"""

from msgspec import Struct

from fansup.core.commands import Command
from fansup.core.events import Event
from fansup.core.model import Unit
from fansup.core.overview import Overview

LONGEST_MESSAGE = 1 << 30


class Watch(Struct, tag=True):
    """Asks for the snapshot and the updates."""

    owner: bool = False
    """This is the TUI that started the run. A run that is over stays up for it, so that it can retry."""


class Request(Struct, tag=True):
    number: int
    command: Command


class Reply(Struct, tag=True):
    number: int
    ok: bool
    message: str


class Update(Struct, tag=True):
    """The first is the snapshot, and has every unit. Later ones have those that changed, or are `gone`."""

    seq: int
    overview: Overview
    units: list[Unit] = []
    events: list[Event] = []


FromClient = Watch | Request
FromSupervisor = Update | Reply
