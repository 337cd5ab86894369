"""The threads that deal with the socket and the journal for the cockpit. They only append to one queue."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from fansup.common.errors import UserError
from fansup.core.commands import Command
from fansup.core.states import State
from fansup.ipc.client import Client, OtherVersion
from fansup.ipc.messages import Reply, Update
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.journal.rows import TimelinePoint
from fansup.tui.host import Host

_LATE = 10.0
"""A point of the timeline may reach the journal this long after its time, so each fetch overlaps the last."""
_REREADS = 3
RECONNECT_EVERY = 1.0
"""While a run has no supervisor, the cockpit tries to connect at this interval."""
_REST = 100
"""A poller sleeps this many times as long as its last read took, so it uses a hundredth of a core."""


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
        self._look_again = threading.Event()
        self._reading = threading.Lock()
        """This keeps a reading of the journal from arriving after a newer one, or a supervisor's update."""
        self._read_at: object = None
        """The journal's stamp when it was last read, or None if that failed."""
        self._met_other_version = False
        self._errands = ThreadPoolExecutor(1)
        """Without a supervisor each command takes the run's lock, so they are carried out one at a time."""
        self._errand_numbers = count(-1, -1)
        self._unfinished: set[int] = set()

    def start(self, wake: Callable[[], object]) -> None:
        """`wake` is called, from another thread, for news that should not wait for the next frame."""
        self._wake = wake
        for job in (self._listen, self._poll):
            threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        self._look_again.set()
        if client := self._client:
            client.close()

    def send(self, command: Command) -> int | None:
        """Send a command, and return the number that its reply will carry, or None without a supervisor."""
        client = self._client
        return client.send(command) if client else None

    def submit(self, command: Command) -> int:
        """Send a command, or else queue it for the journal. A queued command has a negative number."""
        number = None if self._unfinished else self.send(command)
        return number or self._queue(partial(self._execute, command))

    def carry_on(self) -> int:
        """Start a supervisor once the queued commands are done, and attach to it."""

        def start() -> str:
            self._host.carry_on()
            self._look_again.set()
            return "The run goes on."

        return self._queue(start)

    @property
    def unfinished(self) -> int:
        return len(self._unfinished)

    def finish(self) -> list[str]:
        """Wait for the queued commands, and return the refusals that nobody has seen."""
        self._errands.shutdown()
        unseen = list(self.incoming)
        refusals = [item.message for item in unseen if isinstance(item, Reply) and not item.ok]
        return refusals + [repr(item) for item in unseen if isinstance(item, Exception)]

    def _queue(self, errand: Callable[[], str]) -> int:
        def run() -> None:
            try:
                reply = Reply(number, True, errand())
            except UserError as error:
                reply = Reply(number, False, str(error))
            finally:
                self._unfinished.discard(number)
            self._bring(reply)

        self._unfinished.add(number := next(self._errand_numbers))
        self._errands.submit(self._run, run)
        return number

    def _execute(self, command: Command) -> str:
        # A supervisor may have started while the command was queued.
        if client := Client.connect_checked(self._folder.socket, "PLAN"):
            with client:
                return client.ask(command)
        reply = self._host.execute_offline(command)
        with self._reading, suppress(UserError):
            if not (self._client or self._closed.is_set()):
                self._bring_stored()
        return reply

    def _bring_stored(self) -> Update:
        stamp, self._read_at = self._journal_stamp(), None
        stored = self._host.stored()
        self._read_at = stamp
        self._bring(Disconnected(stored))
        return stored

    def _journal_stamp(self) -> object:
        """This changes when the journal is written, as by `ctl`. A reader may leave an empty log behind."""
        journal = self._folder.journal
        with suppress(OSError):
            log = journal.with_name(f"{journal.name}-wal")
            return journal.stat().st_mtime_ns, log.exists() and log.stat().st_size
        return None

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
            found = self._read_stored() or self._reconnect(math.inf)
            with self._reading:
                self._client = found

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
                with self._reading:
                    stored = self._bring_stored()
            except UserError as error:
                self._bring(Disconnected(error))
                break
            dying = stored.overview.pid is not None
            orphans = any(counts.get(State.RUNNING) for counts in stored.overview.phases.values())
            self._changed.set()
            rereads -= dying
            if not (rereads and (dying or orphans)):
                break
            if client := self._reconnect(1 if dying else max(2, _REST * (time.thread_time() - began))):
                return client
        return None

    def _reconnect(self, seconds: float) -> Client | None:
        """Wait a while for a new supervisor, or until the journal has to be read again."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self._closed.is_set():
            if was_started := self._look_again.wait(RECONNECT_EVERY):
                self._look_again.clear()
            if self._closed.is_set():
                break
            try:
                if client := Client.connect_checked(self._folder.socket, "PLAN"):
                    return client
            except UserError as error:
                if isinstance(error, OtherVersion) and not self._met_other_version:
                    self._met_other_version = True
                    self._bring(Disconnected(error))
            with self._reading:
                was_written = self._read_at not in (None, self._journal_stamp())
            if was_started or (was_written and seconds == math.inf and not self._met_other_version):
                break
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
