"""Reaching a Unix socket whose path is longer than the hundred bytes that an address can hold."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST = 100


@contextmanager
def address(socket: Path) -> Iterator[str]:
    """A short name for the socket, good for one bind or connect. The socket itself stays where it is."""
    if len(os.fsencode(socket)) <= _LONGEST:
        yield str(socket)
        return
    roomy = len(os.fsencode(tempfile.gettempdir())) < _LONGEST - 40
    with tempfile.TemporaryDirectory(prefix="fansup-", dir=None if roomy else "/tmp") as folder:
        link = Path(folder, "run")
        link.symlink_to(socket.parent)
        yield str(link / socket.name)
