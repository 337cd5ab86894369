import json

import pytest

from fansup.agents.loop_detection import LOOP, Repeats
from fansup.agents.registry import load_registry


def repeats(calls):
    """Each call is its input, its result and its seconds."""
    reader, now = load_registry()["claude"].reader(), 0
    for inputs, result, seconds in calls:
        use = {"type": "tool_use", "name": "Edit", "input": inputs}
        reader.feed(
            json.dumps({"type": "assistant", "message": {"content": [use]}}).encode(), now := now + 60
        )
        answer = {"type": "tool_result", "content": result}
        reader.feed(
            json.dumps({"type": "user", "message": {"content": [answer]}}).encode(), now := now + seconds
        )
    return reader.repeats.count


@pytest.mark.parametrize(
    ("call", "count"),
    [
        (lambda n: ({"file_path": "a"}, "ok", 5), LOOP),
        (lambda n: ({"file_path": "a"}, "still building", 6), 0),
        (lambda n: ({"file_path": "a", "new_string": str(n)}, "ok", 0), 1),
        (lambda n: ({"file_path": "a"}, "x" * 50_000 + str(n), 0), 1),
        (lambda n: ({"file_path": "a" if n != 20 else "b"}, "ok", 0), 4),
    ],
    ids=["a loop", "polling", "other edits to one file", "results that differ at their end", "a break"],
)
def test_only_the_same_quick_call_with_the_same_result_counts(call, count):
    assert repeats(map(call, range(LOOP))) == count


@pytest.mark.parametrize(("inputs", "count"), [(lambda n: "ls", 30), (str, 1)])
def test_calls_that_are_made_at_once_count_too(inputs, count):
    seen = Repeats()
    for first in range(0, 30, 2):
        seen.called("Bash", inputs(first), 0), seen.called("Bash", inputs(first + 1), 0)
        seen.returned("ok", 1), seen.returned("ok", 1)
    assert seen.count == count
