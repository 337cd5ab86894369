"""Each steering key, and its effect on a real run."""

import pytest

from fansup.tui.app import ExitReason
from tests.project import UNTIL_GO
from tests.tui.driving import watching

pytestmark = pytest.mark.anyio

LIMITED = '[ -e lifted ] || { echo "You\'ve hit your usage limit" >&2; exit 1; }'


async def test_a_pause_holds_launches_until_it_is_lifted(project):
    project.shell(UNTIL_GO, "abc", run="concurrency = 1")
    project.start()
    async with watching(project) as seat:
        await seat.sees("1 running")
        await seat.press("p")
        await seat.sees(r"(?s)PAUSED.*Next start: paused")
        project.touch("go-a")
        await seat.sees("1 done")
        assert project.states() == {"work:a": "done", "work:b": "queued", "work:c": "queued"}
        await seat.press("p")
        await seat.until(lambda: project.states()["work:b"] == "running")


async def test_the_cap_and_the_stagger_are_tuned_and_saved(project):
    plan = project.shell(UNTIL_GO, "abcde", run="concurrency = 1")
    written = plan.read_text()
    project.start()
    async with watching(project) as seat:
        await seat.sees(r"cap 1 \(plan\)")
        await seat.press("+", "=", "+", "-", "]", "]", "[")
        await seat.sees(r"cap 3 \(live\) +stagger 10ms \(live\)")
        await seat.until(lambda: list(project.states().values()).count("running") >= 3)
        await seat.press("w")
        await seat.sees(r"cap 3 \(saved\)")
    settings = project.status()["settings"]
    assert settings["concurrency"] == {"value": 3, "source": "saved"}
    assert settings["stagger"] == {"value": 0.01, "source": "saved"}
    assert plan.read_text() == written


@pytest.mark.parametrize("key", ["b", "s"])
async def test_a_tripped_breaker_is_resumed(project, key):
    project.shell(LIMITED, "abc", run="concurrency = 1", limits='on_limit = "manual"')
    run = project.start()
    async with watching(project) as seat:
        await seat.sees(r"(?s)L1 Usage limit.*3 skipped.*waits for you")
        project.touch("lifted")
        await seat.press(key)
        await seat.sees(r"(?s)FINISHED.*3 done")
        assert "L1 Usage limit" not in seat.text
        assert seat.app.return_value is None
        await seat.press("q")
        assert await seat.exit_reason() is ExitReason.ENDED
    assert run.wait() == 0


async def test_a_unit_is_cancelled_and_retried(project):
    project.shell(UNTIL_GO, "ab")
    project.start()
    async with watching(project) as seat:
        await seat.sees("2 running")
        await seat.press("j", "r")
        await seat.sees("work:b is running. Cancel it first.")
        await seat.press("x")
        await seat.sees("cancelled +work:b")
        assert project.states() == {"work:a": "running", "work:b": "cancelled"}
        await seat.press("r")
        await seat.sees("running +work:b +2")


async def test_failures_are_retried_by_group_and_all_at_once(project):
    line = f"""case $FANSUP_ITEM in
        keep) {UNTIL_GO};;
        odd) [ -e mended ] || {{ echo "no such tool" >&2; exit 2; }};;
        *) [ -e mended ] || {{ echo "cannot parse $FANSUP_ITEM at line $$" >&2; exit 1; }};;
    esac"""
    project.shell(line, ["keep", "one", "two", "odd"])
    project.start()
    async with watching(project) as seat:
        await seat.sees("3 failed")
        await seat.press("e")
        await seat.sees(r"(?s)3 units, 2 causes.*2  .*cannot parse … at line ….*1  .*no such tool")
        await seat.press("j", "enter")
        await seat.sees(r"(?s)Units 1 of 4.*work:odd")
        project.touch("mended")
        await seat.press("escape", "k", "r")
        await seat.sees("1 unit, 1 cause")
        await seat.until(lambda: project.states()["work:one"] == project.states()["work:two"] == "done")
        assert project.states()["work:odd"] == "failed"
        await seat.press("R")
        await seat.until(lambda: project.states()["work:odd"] == "done")


async def test_quitting_can_let_the_agents_finish(project):
    project.shell(UNTIL_GO, "ab", run="concurrency = 1")
    run = project.start()
    async with watching(project) as seat:
        await seat.sees("1 running")
        await seat.press("q")
        await seat.sees("1 agent is running")
        await seat.press("escape", "ctrl+c", "f")
        await seat.sees("STOPPING")
        project.touch("go")
        assert await seat.exit_reason() is ExitReason.ENDED
    assert run.wait() == 75
    assert project.states() == {"work:a": "done", "work:b": "queued"}


async def test_quitting_can_stop_the_agents(project):
    project.shell(UNTIL_GO)
    run = project.start()
    async with watching(project) as seat:
        await seat.sees("1 running")
        await seat.press("q", "j", "enter")
        assert await seat.exit_reason() is ExitReason.ENDED
    assert run.wait() == 75
    assert project.states() == {"work:a": "interrupted"}


async def test_detaching_leaves_the_run_going(project):
    project.shell(UNTIL_GO)
    run = project.start()
    for keys in (["d"], ["q", "d"]):
        async with watching(project) as seat:
            await seat.sees("1 running")
            await seat.press(*keys)
            assert await seat.exit_reason() is ExitReason.DETACHED
    project.touch("go")
    assert run.wait() == 0


async def test_a_finished_run_is_browsed_and_cannot_be_paused(project):
    project.shell('echo "the answer for $FANSUP_ITEM"; echo aside >&2', "ab")
    project.run()
    async with watching(project) as seat:
        await seat.sees("done +work:b .*the answer for b")
        await seat.press("p")
        await seat.sees("No supervisor is running. `C` carries")
        await seat.press("t")
        await seat.sees(r"(?s)starts 2 in all.*done +2 in all")
        await seat.press("escape", "enter")
        await seat.sees(r"(?s)the answer for a.*stderr.*aside")
        await seat.press("q")
        assert await seat.exit_reason() is ExitReason.ENDED


async def test_a_cockpit_left_open_joins_the_next_supervisor(project):
    project.shell(UNTIL_GO, "ab")
    project.touch("go-a")
    project.run("--first=1", code=75)
    async with watching(project) as seat:
        await seat.sees("No supervisor is running")
        run = project.start()
        await seat.sees(r"(?s)RUNNING.*1 running")
        await seat.press("+")
        await seat.sees(r"cap 9 \(live\)")
        project.touch("go")
        await seat.sees("FINISHED")
    assert run.wait() == 0


async def test_the_death_of_the_supervisor_is_shown(project):
    project.shell(UNTIL_GO)
    run = project.start()
    async with watching(project) as seat:
        await seat.sees("1 running")
        await seat.until(lambda: len(project.processes()) > 2)
        run.kill()
        await seat.sees("No supervisor is running, but agents are")
        project.touch("go")
        await seat.sees("interrupted +work:a .*ended unwatched")
        await seat.press("q")
        assert await seat.exit_reason() is ExitReason.ENDED
