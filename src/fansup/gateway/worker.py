"""The gateway of a run, as a process of its own: `python -m fansup.gateway.worker DESCRIPTOR`.

A thread would share the interpreter's lock with the supervisor, and each stream would wait for the journal.
Orders come on standard input, and news goes to standard output. The process ends when its input does.
"""

import asyncio
import os
import socket
import sys

import msgspec

from fansup.agents.base import Refused
from fansup.common.masking import learn
from fansup.common.time import now
from fansup.gateway.listener import Report
from fansup.gateway.messages import Closed, Inbox, News, Opened, Order, Pace, Setup, line
from fansup.gateway.server import Gateway


class _Listener:
    """A request may outlive its attempt's route, and nothing is then reported of it."""

    def __init__(self, news: asyncio.WriteTransport) -> None:
        self._news, self._orders = news, Inbox[Order](sys.stdin.fileno(), Order)
        self._routes: dict[str, Opened] = {}
        self._paces: dict[str, Pace] = {}
        self._throttles: dict[str, float] = {}
        """When each pool's throttle ends. The gateway obeys a new one before the scheduler hears of it."""

    def take_orders(self) -> None:
        for order in self._orders.take():
            match order:
                case Opened():
                    self._routes[order.tag] = order
                case Closed():
                    self._routes.pop(order.tag, None)
                case Pace():
                    self._paces[order.pool] = order
        if self._orders.has_ended:
            os._exit(0)

    def upstream(self, tag: str) -> str | None:
        self.take_orders()  # The route was written before the agent started, and may not have been read.
        return route.upstream if (route := self._routes.get(tag)) else None

    def has_fallback(self, tag: str) -> bool:
        return tag in self._routes and self._routes[tag].has_fallback

    def gap(self, tag: str) -> tuple[float, float]:
        pace = self._pace(tag)
        return pace.stagger, pace.jitter

    def take_turn(self, tag: str) -> float:
        """Never wait, because the scheduler applied the account's stagger when it started the attempt."""
        return 0

    def throttled_until(self, tag: str) -> float:
        """Only a throttle delays a request. Under a usage limit, the agent must receive the refusal."""
        pace = self._pace(tag)
        return max(pace.throttled_until, self._throttles.get(pace.pool, 0))

    def report(self, tag: str, event: Report) -> None:
        if route := self._routes.get(tag):
            self._news.write(line(News(tag, route.attempt, event)))
            if isinstance(event, Refused) and (until := event.throttled_until(now())):
                self._throttles[route.pool] = max(until, self.throttled_until(tag))

    def _pace(self, tag: str) -> Pace:
        return self._paces[route.pool] if (route := self._routes.get(tag)) else Pace("")


async def _serve(listening: socket.socket, setup: Setup) -> None:
    loop = asyncio.get_running_loop()
    news, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    listener = _Listener(news)
    loop.add_reader(sys.stdin, listener.take_orders)
    await Gateway(listener, setup.backoff, listening, setup.token, os.environ).serve()


if __name__ == "__main__":
    # Unbuffered, so that the orders behind the first line stay in the pipe.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as orders:
        first = msgspec.json.decode(orders.readline(), type=Setup)
    learn(os.environ)
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), first))
