import json

import pytest

from fansup.agents.claude import Claude
from fansup.core.states import State
from fansup.journal.rows import Attempt
from fansup.tui.render.spans import length
from fansup.tui.widgets.detail.transcript import Transcript
from tests.tui.driving import LARGE
from tests.units import unit_with

pytestmark = pytest.mark.anyio

UNIT = unit_with("review:a.py", "review", "a.py", state=State.RUNNING, attempts=2)


def attempt(number, agent="claude", **fields):
    return Attempt(UNIT.id, number, agent, ["claude", "-p", "two words"], "/repo", "host", 1000, **fields)


def claude(kind, **block):
    return json.dumps({"type": kind, "message": {"model": "sonnet", "content": [block]}}) + "\n"


@pytest.fixture
def retried(stage):
    stage.journal.put_attempt(attempt(1, outcome="overloaded", evidence="API Error: 529", ended_at=1002))
    stage.journal.put_attempt(attempt(2))
    stage.output(UNIT, 1, "stderr", "first try\n")
    stage.output(UNIT, 2, "prompt", "Review [a.py] closely")
    stage.output(UNIT, 2, "stdout", claude("assistant", type="tool_use", name="Read", input={"path": "a.py"}))
    stage.publish([UNIT])
    return stage


async def test_a_unit_shows_its_log_attempts_prompt_and_result(retried):
    async with retried.seated() as seat:
        await seat.press("enter")
        await seat.sees("▸ Read a.py")
        await seat.press("o")
        await seat.sees('{"type": "assistant"')
        await seat.press("o", "h")
        await seat.sees(r"(?s)attempt 1 of 2.*first try")
        await seat.press("l", "tab")
        await seat.sees(r"(?s)2 +● running.*1 +↻ overloaded.*API Error: 529")
        await seat.press("tab")
        await seat.sees(r"(?s)\$ claude -p 'two words'.*/repo.*Review \[a.py\] closely")
        await seat.press("tab")
        retried.journal.put_json_result(UNIT.id, {"bugs": 0})
        retried.set(UNIT, State.DONE)
        await seat.sees('│   "bugs": 0')
        await seat.press("escape")
        await seat.sees('done +review:a.py .*{"bugs": 0}')


async def test_a_log_follows_until_it_is_scrolled(retried):
    def say(first, last):
        for number in range(first, last):
            retried.output(UNIT, 2, "stdout", claude("assistant", type="text", text=f"thought {number}."))

    async with retried.seated(size=LARGE) as seat:
        say(0, 100)
        await seat.sees("◆ thought 99")
        await seat.press("enter", "g")
        await seat.sees("thought 0")
        say(100, 101)
        retried.set(UNIT, State.RUNNING, activity="thinking on")
        await seat.sees(r"(?s)thinking on.*a follows")
        assert "thought 100" not in seat.text
        await seat.press("a")
        await seat.sees("thought 100")


async def test_the_preview_marks_where_it_cuts_an_error(stage):
    stage.publish([unit_with("work:a", "work", state=State.FAILED, error="unpronounceable " * 20)])
    async with stage.seated(size=LARGE) as seat:
        await seat.sees(r"││ (unpronounceable )+… +│")


def read(transcript):
    lines = transcript.lines(60, 0)
    assert all(length(line) <= 60 for line in lines)
    return ["".join(span.text for span in line) for line in lines]


def test_a_huge_binary_log_is_read_from_its_tail(stage):
    stage.output(
        UNIT, 1, "stdout", b"x" * 3_000_000 + b"\n\xff\x00\x1b[2J\n" + "日本".encode() * 40 + b"\nend"
    )
    lines = read(Transcript(stage.folder, UNIT.id, attempt(1, "command"), None, 1000, 50))
    assert "3,000,001 bytes are left out" in lines[0]
    assert "�\\x00\\x1b[2J" in lines
    assert lines[-1] == "end"


def test_a_log_that_keeps_growing_stays_bounded(stage):
    transcript = Transcript(stage.folder, UNIT.id, attempt(1, "command"), None, 10_000, 50)
    for number in range(30):
        stage.output(UNIT, 1, "stdout", f"line {number}\n" * 20)
        lines = read(transcript)
    assert len(lines) <= 100
    assert lines[-1] == "line 29"


def test_an_event_that_arrives_in_pieces_is_shown_once_whole(stage):
    event = claude("assistant", type="text", text="héllo")
    transcript = Transcript(stage.folder, UNIT.id, attempt(1), Claude(), 10_000, 50)
    stage.output(UNIT, 1, "stdout", event[:30])
    assert read(transcript) == []
    stage.output(UNIT, 1, "stdout", event[30:])
    assert read(transcript) == ["◆ héllo"]


def test_the_output_of_setup_and_check_is_in_the_log(stage):
    for step, text in (("setup", "installed\n"), (1, "worked\n"), ("1.check", "2 tests failed\n")):
        stage.output(UNIT, step, "stdout", text)
    lines = read(Transcript(stage.folder, UNIT.id, attempt(1, "command"), None, 10_000, 50))
    assert lines == ["── setup ──", "installed", "── output ──", "worked", "── check ──", "2 tests failed"]
