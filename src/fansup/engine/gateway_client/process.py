"""Starting the gateway's process, talking to it, and starting it again if it dies."""

import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Mapping

from fansup.core.policy import Backoff
from fansup.gateway.address import Address
from fansup.gateway.messages import Inbox, News, Order, Setup, line

_BETWEEN_STARTS = 1.0


class GatewayProcess:
    def __init__(self, address: Address, backoff: Backoff, environ: Mapping[str, str]) -> None:
        self._address, self._backoff, self._environ = address, backoff, environ
        self._process: subprocess.Popen[bytes] | None = None
        self._news: Inbox[News] | None = None
        self._started_at = -math.inf
        self.starts = 0

    def ensure_running(self) -> bool:
        """Returns whether there is a new process, which knows no route. Clients wait for it on the socket."""
        is_alive = self._news and not self._news.has_ended
        if is_alive or time.monotonic() < self._started_at + _BETWEEN_STARTS:
            return False
        self.end()
        descriptor, self._started_at = self._address.listening.fileno(), time.monotonic()
        try:
            self._process = subprocess.Popen(
                # With -P, a project's own files cannot stand in for modules.
                [sys.executable, "-P", "-m", "fansup.gateway.worker", str(descriptor)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[descriptor],
                env=self._environ,
                start_new_session=True,
            )
        except OSError:
            return False
        assert self._process.stdout
        self._news, self.starts = Inbox(self._process.stdout.fileno(), News), self.starts + 1
        self.send(Setup(self._address.token, self._backoff))
        return True

    def send(self, order: Order) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(line(order))

    def news(self) -> list[News]:
        return self._news.take() if self._news else []

    def end(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = self._news = None
