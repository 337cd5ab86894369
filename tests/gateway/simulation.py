"""Agents of many requests behind the gateway's limiter, against a model of an account, on a virtual clock."""

import asyncio
import math
import selectors
from dataclasses import dataclass, field
from random import Random

from fansup.gateway.pacing.buckets import AnswerTokens, Reading, Resource
from fansup.gateway.pacing.limiter import Ask, Limiter
from fansup.simulator.account import Account
from fansup.simulator.workload import conversation

KINDS = {"requests": Resource.REQUESTS, "input-tokens": Resource.INPUT}
PATIENCE, STAGGER = 270, 0.25


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self.skip
        super().__init__(selector)

    def skip(self, seconds):
        self.now += seconds
        return []

    def time(self):
        return self.now


def on_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


@dataclass
class FanOut:
    """`garble` may change a reply's readings. `others` is the requests a second of another client."""

    account: object
    units: int = 100
    cap: int = 64
    seed: int = 0
    garble: object = lambda readings: readings
    others: float = 0
    sent: int = 0
    refused: int = 0
    crowded: int = 0
    waits: list = field(default_factory=list)

    def run(self, until=None):
        """Returns the seconds that it took."""
        try:
            return on_virtual_time(asyncio.wait_for(self._main(), until))
        except TimeoutError:
            return math.inf

    async def _main(self):
        self.rng, self.limiter, slots = Random(self.seed), Limiter(), asyncio.Semaphore(self.cap)
        other = asyncio.create_task(self._other_client())
        async with asyncio.TaskGroup() as agents:
            for number in range(self.units):
                await slots.acquire()
                while self.crowded:
                    await asyncio.sleep(0.5)
                agents.create_task(self._agent(f"{self.seed}/{number}")).add_done_callback(
                    lambda _: slots.release()
                )
                await asyncio.sleep(STAGGER)
        other.cancel()
        return now()

    async def _other_client(self):
        rng = Random(self.seed)
        while self.others:
            await asyncio.sleep(rng.expovariate(self.others))
            self.account.admit(now(), tokens=3000)

    async def _agent(self, name):
        size = before = 0
        for turn in conversation(name):
            # Prose, code and data differ in their bytes for each token.
            size += round((turn.input_tokens - before) * self.rng.uniform(2.5, 5.5))
            ask = Ask(name, size, not before, now(), now() + PATIENCE)
            before = turn.input_tokens
            await self.request(ask, turn)
            await asyncio.sleep(turn.tool)

    async def request(self, ask, turn):
        limiter, account = self.limiter, self.account
        while True:
            if wait := limiter.expected_wait(ask):
                crowded = wait > limiter.long_wait(ask)
                self.crowded += crowded
                await limiter.wait_for_room(ask)
                self.crowded -= crowded
            self.waits.append(now() - ask.arrived)
            charge = limiter.sent(ask)
            await asyncio.sleep(self.rng.uniform(0.02, 0.2))
            cached = account.cached(now(), ask.conversation)
            refusal = account.admit(now(), ask.conversation, turn.input_tokens)
            self.sent, self.refused = self.sent + 1, self.refused + bool(refusal)
            readings = {
                one.name: Reading(KINDS[one.name], one.limit, one.remaining, math.ceil(one.full_in))
                for one in account.rate_limits(now())
            }
            await asyncio.sleep(first_byte := self.rng.uniform(0.02, 0.2 if refusal else 2))
            limiter.replied(charge, self.garble(readings), served=not refusal, throttled=bool(refusal))
            if not refusal:
                await asyncio.sleep(turn.generating - first_byte)
                limiter.ended(ask, charge, AnswerTokens(turn.input_tokens, cached, 300))
                return
            await asyncio.sleep(math.ceil(refusal.resets_at - now()) + self.rng.random())


class Clairvoyant(FanOut):
    """Each request, in its turn, is taken at the very moment when the account has room."""

    line = None

    async def request(self, ask, turn):
        self.line = self.line or asyncio.Lock()
        async with self.line:
            while refusal := self.account.admit(now(), ask.conversation, turn.input_tokens):
                await asyncio.sleep(refusal.resets_at - now())
        await asyncio.sleep(turn.generating)


def least_time(limits, units, seed, caps=(64, 32, 16)):
    """With too many agents, their caches go cold while they wait, so the best of several caps counts."""
    best = None
    for cap in reversed(caps):
        best = min(Clairvoyant(Account(**limits), units, cap, seed).run(best), best or math.inf)
    return best


def a_minute(amount):
    return amount, amount / 60
