"""The header, the notices, the palette, and when the cockpit closes."""

import time

import pytest

from fansup.core.choices import Choice
from fansup.core.commands import Pause, Stop, Tune, Unpause
from fansup.core.events import Noticed, OutageBegan, Setting
from fansup.core.forecast import Estimate, Forecast
from fansup.core.outcomes import Finding
from fansup.core.overview import ActiveLimit, Gauge, Pacing, Trouble
from fansup.core.states import State
from fansup.core.trips import Trip, TripKind
from fansup.ipc.messages import Reply
from fansup.tui.app import ExitReason
from tests.tui.driving import LARGE, SMALL, units

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_header_tells_progress_pace_and_why(stage, size):
    cap = Setting(12, "env", "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS")
    stage.publish(
        units(3, "review", state=State.DONE) + units(1, "verify"),
        why="the cap of 12 is reached",
        settings={"concurrency": cap, "stagger": Setting(0.2, "default")},
        pacing=[Pacing("claude", 6, 0.8, "529s")],
        gauges=[Gauge("claude", "five_hour", 0.62, None)],
        ends_at=time.time() + 7210,
        tokens=1_234_000,
        cost_usd=4.1,
        forecast=Forecast(1, Estimate(1.5, 3), None, Estimate(7210, 9000), based_on=3),
    )
    async with stage.seated(size=size) as seat:
        for pattern in (
            "75% 3/4", "✓ 3 done", "review ━* *━+ +3/3", "~2h left", r"1\.2M tokens · \$4\.10",
            r"~\$1\.50 to go", "env CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS", r"stagger +200ms +\(default\)",
            "claude slowed to cap 6, stagger 800ms", "5h quota .*62%", "Next start: the cap of 12 is reached",
        ):  # fmt: skip
            await seat.sees(pattern)


async def test_each_limit_has_one_entry(stage):
    stage.publish(units(2))
    async with stage.seated() as seat:
        key = Trip("L1", "codex", TripKind.AUTH, "Invalid API key", 0)
        opus = Trip("L2", "claude", TripKind.QUOTA, "Opus limit", 0, "opus", time.time() + 90)
        stage.publish(active_limits=[ActiveLimit(key, 7), ActiveLimit(opus, 5, 2, probing=True)])
        await seat.sees(r"(?s)2 limits.*L1 Account needs you · codex.*Invalid API key.*L2 .*opus only")
        stage.publish(active_limits=[])
        await seat.loses("limit")


async def test_an_outage_shows_its_message_its_finding_and_the_way_to_its_rule(stage):
    stage.publish(units(2))
    async with stage.seated() as seat:
        words, rule = "The [flux] is inverted", "[[rule]]\nmatch = 'inverted'"
        outage = Trouble("claude", 0, Finding.OUTAGE, time.time(), words, rule, time.time() + 30)
        stage.publish(events=[OutageBegan("claude", words, False, rule)], troubles=[outage])
        await seat.sees(r"(?s)Outage.*claude is not answering.*The \[flux\] is inverted.*next probe at")
        await seat.sees("m shows a rule")
        await seat.press("m")
        await seat.sees(r"(?s)\[\[rule\]\].*match = 'inverted'")
        await seat.press("escape")
        stage.publish(troubles=[Trouble("claude", finding=Finding.WORKING)])
        await seat.loses("not answering")


async def test_quick_presses_add_up_before_any_reply(stage):
    stage.publish(units(1))
    async with stage.seated() as seat:
        await seat.press("+", "+", "]", "]", "p", "p")
        assert stage.commands == [Tune(5), Tune(6), Tune(stagger=0.3), Tune(stagger=0.5), Pause(), Unpause()]
        stage.send(Reply(5, True, "Paused."))
        stage.send(Reply(6, False, "[refused]"))
        await seat.sees(r"\[refused\]")
        await seat.loses("Paused")
        await seat.press("-")
        assert stage.commands[-1] == Tune(3)


async def test_earlier_notices_are_kept_and_only_new_ones_interrupt(stage):
    stage.publish(units(1), [Noticed("a key will be billed", True), OutageBegan("claude", "old news")])
    async with stage.seated() as seat:
        await seat.sees("m 1 notice")
        assert "old news" not in seat.text
        stage.publish(events=[Noticed("the disk is full", True)])
        await seat.sees("the disk is full")
        await seat.press("m")
        await seat.sees(r"(?s)disk is full.*old news.*a key will be billed")
        await seat.press("m")
        await seat.loses("notice")


async def test_whoever_starts_a_run_is_shown_what_it_says_at_the_start(stage):
    stage.publish(units(1), [Noticed("changed units stay"), Noticed("a key will be billed", True)])
    async with stage.seated(owner=True) as seat:
        await seat.sees(r"(?s)a key will be billed.*changed units stay")


async def test_a_narrow_header_gives_up_the_least_telling_first(stage):
    why = "claude is slowed: it refused several starts, so they go one at a time"
    stage.publish(units(2, state=State.FAILED), why=why, settings={"concurrency": Setting(5, "live")})
    async with stage.seated() as seat:
        await seat.sees(f"(?s){why}.*w Save")
        stage.publish(exit_code=1, ended_at=stage.overview.started_at + 86, tokens=14_200_000, cost_usd=29.48)
        await seat.sees(r"(?s)1m26s elapsed · \$29.48.*The run is over: 2 units failed · e shows why")


async def test_the_title_shows_a_figure_whole_or_not_at_all(stage):
    stage.publish(units(1), tokens=1_234_000, cost_usd=4.12)
    async with stage.seated() as seat:
        for name in ("x" * length for length in range(1, 21)):
            forecast = Forecast(1, Estimate(1.5, 3), None, Estimate(7210, 9000), based_on=3)
            stage.publish(plan=name, forecast=forecast)
            await seat.sees(f"fansup {name} ")
            assert seat.text.splitlines()[0].endswith(("$4.12 ", "to go "))


async def test_the_question_on_quitting_keeps_count_of_the_agents(stage):
    work = units(2, state=State.RUNNING)
    stage.publish(work)
    async with stage.seated() as seat:
        await seat.press("q")
        await seat.sees("2 agents are running")
        stage.set(work[0], State.DONE)
        await seat.sees("1 agent is running")


async def test_the_palette_runs_commands_and_changes_the_theme(stage):
    stage.publish(units(1))
    async with stage.seated() as seat:
        await seat.press(":", *"raise")
        await seat.sees("Raise the cap by one")
        await seat.loses("Cancel this unit")
        await seat.press("enter")
        await seat.until(lambda: stage.commands == [Tune(5)])
        await seat.press("ctrl+p", *"e: lig")
        await seat.sees("Theme: light")
        await seat.loses("Cancel this unit")
        await seat.press("enter")
        await seat.until(lambda: {s.style.bgcolor.name for s in seat.strips[-4]} == {"#fbfaf7"})


async def test_a_rebound_key_works_and_is_shown_in_the_footer_and_the_help(stage, tmp_path):
    (tmp_path / "fansup").mkdir()
    (tmp_path / "fansup/config.toml").write_text('[keymap]\npause = "space, v"\nview = "p"')
    stage.publish(units(1))
    async with stage.seated(environ={"XDG_CONFIG_HOME": str(tmp_path)}) as seat:
        await seat.press("p", "space", "v")
        await seat.sees("space Pause .*p Rows")
        assert stage.commands == [Pause(), Unpause()]
        await seat.press("?")
        await seat.sees("space v +Pause or resume launches +pause")


async def test_the_owner_closes_by_itself_when_the_run_is_over(stage, monkeypatch):
    monkeypatch.setattr("fansup.tui.app.LINGER", 0.1)
    stage.publish(units(1))
    async with stage.seated(owner=True) as seat:
        stage.publish(exit_code=0)
        assert await seat.exit_reason() is ExitReason.ENDED


async def test_a_key_or_a_click_stops_the_countdown(stage):
    stage.publish(units(1), exit_code=1)
    async with stage.seated(owner=True) as seat:
        await seat.sees("The run is over. Closing in")
        await seat.press("z")
        await seat.loses("Closing in")
        stage.publish(exit_code=None)
        await seat.sees("RUNNING")
        stage.publish(exit_code=75, why="--first 3 allows no more units")
        await seat.sees("Stopped: --first 3 allows no more units. Closing in")
        await seat.click("Closing in")
        await seat.loses("Closing in")
        assert seat.app.return_value is None


async def test_a_run_that_was_asked_to_exit_does_not_linger(stage, monkeypatch):
    monkeypatch.setattr("fansup.tui.app.LINGER", 1000)
    stage.publish(units(1))
    async with stage.seated(owner=True) as seat:
        stage.publish(exit_code=75, leaves_when_over=True)
        assert await seat.exit_reason() is ExitReason.ENDED


async def test_with_nothing_running_the_owner_quits_by_stopping_the_run(stage):
    stage.publish(units(1))
    async with stage.seated(owner=True) as seat:
        await seat.press("q")
        assert (stage.commands, seat.app.return_value) == ([Stop()], None)
        stage.publish(exit_code=75)
        assert await seat.exit_reason() is ExitReason.ENDED


async def test_with_nothing_running_a_watcher_just_leaves(stage):
    stage.publish(units(1))
    async with stage.seated() as seat:
        await seat.press("q")
        assert await seat.exit_reason() is ExitReason.DETACHED
        assert stage.commands == []


async def test_a_unit_on_a_fallback_names_its_agent_before_what_it_does(stage):
    choices = tuple(Choice(name, None, name, "") for name in ("first", "spare"))
    quiet, busy = units(2, state=State.RUNNING, choice=1, choices=choices, agent="spare")
    stage.set(quiet, State.RUNNING)
    stage.set(busy, State.RUNNING, activity="reading")
    async with stage.seated() as seat:
        await seat.sees(r"↪ running.* spare +│\n.*↪ running.* spare · reading")
