"""Reaching a Unix socket whose path is longer than the hundred bytes that an address can hold."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST = 100


@contextmanager
def address(socket: Path) -> Iterator[str]:
    """Yield a short alias of the socket's path, which is valid only inside the block."""
    if len(os.fsencode(socket)) <= _LONGEST:
        yield str(socket)
        return
    roomy = len(os.fsencode(tempfile.gettempdir())) < _LONGEST - 40
    with tempfile.TemporaryDirectory(prefix="fansup-", dir=None if roomy else "/tmp") as folder:
        link = Path(folder, "run")
        link.symlink_to(socket.parent)
        yield str(link / socket.name)
