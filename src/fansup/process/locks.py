"""File locks as proof of life. The kernel frees one when its last holder dies, so pid reuse is harmless."""

import fcntl
import os
from pathlib import Path


def acquire(path: Path) -> int | None:
    """Lock the file, and return the descriptor that keeps it locked. None if somebody else has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(fd)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return fd


def is_held(path: Path) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        # Where files cannot be locked, nobody can hold a lock.
        return isinstance(error, BlockingIOError)
    finally:
        os.close(fd)
    return False
