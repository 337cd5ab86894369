"""Guessing a request's tokens from its size, by what earlier answers of the model reported."""

from collections import OrderedDict
from typing import NamedTuple

from fansup.gateway.pacing.buckets import AnswerTokens, Cost

_CACHE_LIFETIME = 300.0
_WEIGHT = 0.2
"""Each answer has this weight in the exponential moving averages."""
_REMEMBERED = 10_000


class _Last(NamedTuple):
    size: int
    tokens: float
    at: float


class Estimates:
    def __init__(self) -> None:
        self._per_byte, self._output = 0.25, 0.0
        self._cached_of_new = self._cached_of_last = 0.0
        """These are the cached shares of a new conversation's input, and of a warm one's previous request."""
        self._last: OrderedDict[str, _Last] = OrderedDict()

    def cost(self, conversation: str, size: int, now: float) -> Cost:
        if last := self._warm(conversation, size, now):
            counted = last.tokens * (1 - self._cached_of_last) + (size - last.size) * self._per_byte
        else:
            counted = size * self._per_byte * (1 - self._cached_of_new)
        return Cost(1, counted, self._output)

    def learn(self, conversation: str, size: int, tokens: AnswerTokens, sent_at: float) -> None:
        if last := self._warm(conversation, size, sent_at):
            self._cached_of_last += _WEIGHT * (min(1, tokens.cached / last.tokens) - self._cached_of_last)
        else:
            self._cached_of_new += _WEIGHT * (tokens.cached / tokens.input - self._cached_of_new)
        weight = _WEIGHT if self._last else 1
        self._per_byte += weight * (tokens.input / max(size, 1) - self._per_byte)
        self._output += weight * (tokens.output - self._output)
        self._last[conversation] = _Last(size, tokens.input, sent_at)
        self._last.move_to_end(conversation)
        if len(self._last) > _REMEMBERED:
            self._last.popitem(last=False)

    def _warm(self, conversation: str, size: int, now: float) -> _Last | None:
        """Return the previous request if it is probably cached. A smaller request cannot extend it."""
        last = self._last.get(conversation)
        return last if last and size >= last.size and now - last.at < _CACHE_LIFETIME else None
