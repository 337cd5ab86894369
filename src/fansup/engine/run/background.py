"""Work that goes on beside the main loop."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from fansup.common.threads import start_thread

T = TypeVar("T")


class Background:
    tasks: TaskGroup
    """Whoever runs the loop sets this first."""

    def __init__(self) -> None:
        self.news = anyio.Event()

    def wake(self) -> None:
        self.news.set()

    def start(self, work: Awaitable[None]) -> None:
        """Run `work`, and wake the loop when it has ended."""

        async def then_wake() -> None:
            await work
            self.wake()

        self.tasks.start_soon(then_wake)


async def in_thread(work: Callable[[], T], give_up: Callable[[], object] = lambda: False) -> T | None:
    """Returns None once `give_up` is true. Unlike anyio's threads, this one never delays the exit."""
    if give_up():
        return None
    done = start_thread(work)
    while not (done.done() or give_up()):
        await anyio.sleep(0.005)
    return done.result() if done.done() else None
