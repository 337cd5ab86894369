"""The lock that makes one process a run's writer."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fansup.common.errors import UserError
from fansup.journal.folder import RunFolder
from fansup.process import locks


class RunLock:
    """Whoever holds it may write the journal. The file holds the name of the holder's host."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._fd: int | None = None

    def acquire(self) -> bool:
        try:
            fd = locks.acquire(self._folder.lock)
        except OSError as error:
            cause = f"its file system cannot lock files ({error.strerror})"
            raise UserError(
                f"{self._folder.path}: {cause}. Give --state-dir a folder on a local disk."
            ) from None
        if fd is not None:
            self.release()
            self._fd = fd
            with suppress(OSError):
                os.ftruncate(fd, 0)
                os.write(fd, socket.gethostname().encode())
        return fd is not None

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    @property
    def is_in_place(self) -> bool:
        try:
            return self._fd is not None and os.path.samestat(os.fstat(self._fd), os.stat(self._folder.lock))
        except OSError:
            return False

    @property
    def is_deleted(self) -> bool:
        try:
            return self._fd is None or not os.fstat(self._fd).st_nlink
        except OSError:
            return True


@contextmanager
def exclusive(folder: RunFolder, plan: str) -> Iterator[RunLock]:
    folder.create()
    lock, since = RunLock(folder), time.monotonic()
    # A reader holds the lock for an instant. A holder with no socket is starting, leaving, or is `ctl`.
    while not lock.acquire():
        if time.monotonic() - since > (0.5 if folder.socket.exists() else 30):
            raise UserError(
                f"{plan} is already running. See it with `fansup watch {plan}`, "
                f"steer it with `fansup ctl {plan} VERB`, or end it with `fansup stop {plan}`."
            )
        time.sleep(0.02)
    try:
        folder.socket.unlink(missing_ok=True)
        yield lock
    finally:
        lock.release()


def other_host(folder: RunFolder) -> str | None:
    """The name of the host that holds the run's lock, if that is not this one."""
    try:
        host = folder.lock.read_text(errors="replace")
    except OSError:
        return None
    return host if host not in ("", socket.gethostname()) and locks.is_held(folder.lock) else None
