"""The threads that read the socket and the journal for the cockpit. They only append to one queue."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fansup.common.errors import UserError
from fansup.core.commands import Command
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.ipc.client import Client, OtherVersion
from fansup.ipc.messages import Reply, Update
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.journal.rows import TimelinePoint

_LATE = 10.0
"""A point of the timeline may reach the journal this long after its time, so each fetch overlaps the last."""
_REREADS = 3
_OFFLINE = -1
RECONNECT_EVERY = 1.0
"""While a run has no supervisor, the cockpit tries to connect at this interval."""
_REST = 100
"""A poller sleeps this many times as long as its last read took, so it uses a hundredth of a core."""


class Host(NamedTuple):
    """The cockpit may not import the engine, so it is handed these functions. Each may raise UserError."""

    stored: Callable[[], Update]
    """Reads the run from its journal."""
    read_diff: Callable[[Unit], str]
    execute_offline: Callable[[Command], str]
    conversation: Callable[[str], Callable[[], object]]
    """For a unit's id, gives a function that hands the terminal to its agent until that exits."""


class Disconnected(NamedTuple):
    """The supervisor is gone. `stored` is the run as the journal has it, or the error in reading that."""

    stored: Update | UserError


class TimelineUpdate(NamedTuple):
    since: float
    points: list[TimelinePoint]


Incoming = Update | Reply | Disconnected | TimelineUpdate | Exception


class Connection:
    def __init__(self, folder: RunFolder, client: Client | None, owner: bool, host: Host) -> None:
        self._folder, self._client, self._owner, self._host = folder, client, owner, host
        self.incoming: deque[Incoming] = deque()
        self._closed = threading.Event()
        self._changed = threading.Event()
        self._met_other_version = False

    def start(self, wake: Callable[[], object]) -> None:
        """`wake` is called, from another thread, for news that should not wait for the next frame."""
        self._wake = wake
        for job in (self._listen, self._poll):
            threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        if client := self._client:
            client.close()

    def send(self, command: Command) -> int | None:
        """Send a command, and return the number that its reply will carry, or None without a supervisor."""
        client = self._client
        return client.send(command) if client else None

    def execute_offline(self, command: Command) -> int:
        """Carry out a command on the journal, in a thread. Returns the number that its reply will carry."""

        def execute() -> None:
            try:
                reply = Reply(_OFFLINE, True, self._host.execute_offline(command))
                self._bring(Disconnected(self._host.stored()))
            except UserError as error:
                reply = Reply(_OFFLINE, False, str(error))
            self._bring(reply)

        threading.Thread(target=self._run, args=(execute,)).start()
        return _OFFLINE

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self._bring(error)

    def _bring(self, incoming: Incoming, urgent: bool = True) -> None:
        self.incoming.append(incoming)
        if urgent and not self._closed.is_set():
            self._wake()

    def _listen(self) -> None:
        """Follow one supervisor after another. Only the first can have been started by this cockpit."""
        owner = self._owner
        while not self._closed.is_set():
            if self._client:
                with self._client as client:
                    self._hear(client, owner)
            self._client, owner = None, False
            self._client = self._read_stored() or self._reconnect(math.inf)

    def _hear(self, client: Client, owner: bool) -> None:
        client.watch(owner)
        overview = None
        for message in client.messages():
            if isinstance(message, Reply):
                self._bring(message)
            elif message.units or message.events or message.overview != overview:
                self._bring(message, urgent=overview is None)
                overview = message.overview
                if message.units:
                    self._changed.set()

    def _read_stored(self) -> Client | None:
        """Read the journal, and again while orphaned agents run or an exiting supervisor has the lock."""
        rereads = _REREADS
        while not self._closed.is_set():
            began = time.thread_time()
            try:
                stored = self._host.stored()
            except UserError as error:
                self._bring(Disconnected(error))
                break
            dying = stored.overview.pid is not None
            orphans = any(counts.get(State.RUNNING) for counts in stored.overview.phases.values())
            self._bring(Disconnected(stored))
            self._changed.set()
            rereads -= dying
            if not (rereads and (dying or orphans)):
                break
            if client := self._reconnect(1 if dying else max(2, _REST * (time.thread_time() - began))):
                return client
        return None

    def _reconnect(self, seconds: float) -> Client | None:
        """Wait a while for a new supervisor to start."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self._closed.wait(RECONNECT_EVERY):
            try:
                if client := Client.connect_checked(self._folder.socket, "PLAN"):
                    return client
            except UserError as error:
                if isinstance(error, OtherVersion) and not self._met_other_version:
                    self._met_other_version = True
                    self._bring(Disconnected(error))
        return None

    def _poll(self) -> None:
        since = 0.0
        while self._changed.wait() and not self._closed.is_set():
            self._changed.clear()
            began, first = time.thread_time(), not since
            with suppress(UserError), Journal.read(self._folder) as journal:
                since = self._fetch(journal, since)
            self._closed.wait(1 if first else min(max(1, _REST * (time.thread_time() - began)), 15))

    def _fetch(self, journal: Journal, since: float) -> float:
        """Read the timeline's new points, and return the time from which to read next."""
        points = journal.timeline(since)
        self._bring(TimelineUpdate(since, points), urgent=False)
        return max(since, max((point.time for point in points), default=0) - _LATE)
