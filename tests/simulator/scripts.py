"""Scripts for the simulated provider that only tests and benchmarks use."""

import itertools

from fansup.simulator.replies import Answer, Shell


def in_turn(*replies):
    """One reply for each request, whoever sends it. The last repeats for ever."""
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda request: next(remaining)


def working(turns, speed=1.0):
    """Lead each conversation through its turns, with `sleep` for a tool, `speed` times faster than life."""

    def answer(request):
        turn = turns(request)[len(request.tool_results)]
        delay, tokens = turn.generating / speed, turn.input_tokens
        if turn.tool:
            return Shell(f"sleep {turn.tool / speed:.3f}", delay=delay, input_tokens=tokens)
        return Answer(delay=delay, input_tokens=tokens)

    return answer
