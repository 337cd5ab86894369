import time

import pytest
from msgspec.structs import replace
from textual import events

from fansup.core.commands import Cancel
from fansup.core.model import Unit
from fansup.core.overview import ActiveLimit, Pacing
from fansup.core.states import State
from fansup.core.trips import Trip, TripKind
from tests.tui.driving import LARGE, SMALL, units
from tests.units import edited, unit_with

pytestmark = pytest.mark.anyio


async def test_the_keys_move_the_selection(stage):
    stage.publish(units(100))
    async with stage.seated() as seat:
        await seat.sees("work:u9")
        for key, index in ("j", 1), ("down", 2), ("k", 1), ("up", 0), ("up", 0):
            await seat.press(key)
            assert seat.selected == f"work:u{index}", key
        # The first rows can be drawn before the header has its height, and a page is longer until then.
        page = seat.app.main_screen.grid.page
        moves = [
            ("pagedown", page), ("ctrl+f", 2 * page),
            ("pageup", page), ("ctrl+b", 0), ("G", 99), ("j", 99), ("g", 0), ("end", 99), ("home", 0),
        ]  # fmt: skip
        for key, index in moves:
            await seat.press(key)
            assert seat.selected == f"work:u{index}", key
            await seat.sees(f"│ · queued +work:u{index} ")


async def test_the_selection_stays_on_its_unit_as_others_come_and_go(stage):
    work = units(3)
    later = [Unit(f"next:u{n}", "next", source=f"work:u{n}") for n in range(3)]
    stage.publish([*work, later[2]])
    async with stage.seated() as seat:
        await seat.press("G")
        stage.publish([later[1], later[0]])
        await seat.sees(r"(?s)work:u0.*work:u2.*next:u0.*next:u1.*next:u2")
        stage.publish([replace(work[1], gone=True)])
        await seat.loses("work:u1")
        await seat.press("x")
        assert stage.commands == [Cancel(("next:u2",))]


async def test_a_key_never_acts_on_a_unit_that_took_the_place_of_the_selected_one(stage):
    work = units(3, state=State.RUNNING)
    stage.publish([*work, *units(1, "other")])
    async with stage.seated() as seat:
        await seat.press("f", "j")
        stage.set(work[1], State.DONE)
        await seat.sees("Units 2 of 4 · running")
        await seat.press("x")
        await seat.sees("Select a unit first")
        await seat.press("j", "x")
        assert stage.commands == [Cancel(("work:u2",))]


async def test_the_window_follows_running_units_until_the_user_moves(stage):
    work = units(300)
    stage.publish(work)
    async with stage.seated() as seat:
        stage.set(work[150], State.RUNNING, activity="Read a.py")
        await seat.sees("running +work:u150 .*Read a.py")
        assert seat.selected is None
        await seat.press("g")
        stage.set(work[250], State.RUNNING)
        await seat.sees("↓2 running")
        for index in (150, 250, 150):
            await seat.press("n")
            assert seat.selected == f"work:u{index}"
        await seat.press("g", "a")
        await seat.sees(r"(?s)following.*work:u150")


async def test_following_leaps_to_another_phase_only_for_many_more_running_units(stage):
    review, verify = units(100, "review"), units(5, "verify")
    stage.publish([replace(review[0], state=State.RUNNING), *review[1:], *verify])
    async with stage.seated() as seat:
        await seat.sees("running +review:u0")
        stage.publish([replace(unit, state=State.RUNNING) for unit in verify[:2]])
        await seat.sees("↓2 running")
        stage.set(verify[2], State.RUNNING)
        await seat.sees("↑1 running")


@pytest.mark.parametrize("size", [SMALL, (100, 30)])
async def test_a_row_keeps_the_file_of_a_finding_rather_than_its_hash(stage, size):
    id = "verify:src/billing/workers/queries.py#a84d20d069c5"
    stage.publish(
        [unit_with(id, "verify", source="review:src/billing/workers/queries.py", resumable=True)], tokens=1
    )
    async with stage.seated(size=size) as seat:
        await seat.sees(r"(?s)UNIT \(verify\).*/queries.py#a84d +will be continued")


async def test_tiles_stay_small_while_most_of_them_fit(stage):
    limit = Trip("L1", "claude", TripKind.QUOTA, "You've hit your limit " * 2, 0, resets_at=time.time() + 99)
    held = units(650, state=State.SKIPPED) + units(300, "later", state=State.SKIPPED)
    stage.publish(
        held, active_limits=[ActiveLimit(limit, 950)], pacing=[Pacing("claude", 4, 1, "it refuses bursts")]
    )
    async with stage.seated() as seat:
        await seat.press("v")
        await seat.until(lambda: seat.text.count("○" * 76) == 10)


async def test_switching_views_keeps_the_place_while_nothing_runs(stage):
    work = units(300, state=State.DONE)
    stage.publish(work)
    async with stage.seated() as seat:
        stage.set(work[200], State.RUNNING)
        await seat.sees("running +work:u200")
        stage.set(work[200], State.INTERRUPTED)
        await seat.sees("interrupted +work:u200")
        await seat.press("v")
        await seat.loses("STATE")
        await seat.press("v")
        await seat.sees("(?s)STATE.*│ ◐ interrupted +work:u200")


async def test_units_are_searched_and_filtered(stage):
    work = units(12)
    work[3] = edited(work[3], state=State.FAILED, error="Disk Full")
    work[5] = edited(work[5], state=State.DONE, warning="tools were denied: Bash")
    stage.publish(work)
    async with stage.seated() as seat:
        await seat.sees("! done +work:u5 .*tools were denied: Bash")
        await seat.press("/", "u", "1", "x")
        await seat.sees("No unit matches")
        await seat.press("backspace", "enter")
        await seat.sees("Units 3 of 12 · /u1")
        await seat.press("/", *"full")
        await seat.sees(r"(?s)Units 1 of 12.*work:u3")
        await seat.press("escape")
        for shown in ("10 of 12 · queued", "1 of 12 · done", "1 of 12 · failed", "1 of 12 · warned", "12 ─"):
            await seat.press("f")
            await seat.sees(f"Units {shown}")
        await seat.press("f", "escape")
        await seat.sees("Units 12 ─")
        assert stage.commands == []


async def test_650_tiles_fit_on_the_smallest_screen_beside_a_limit(stage):
    limit = Trip("L1", "claude", TripKind.QUOTA, "You've hit your limit", 0, resets_at=time.time() + 7300)
    held = units(600, state=State.SKIPPED, limit="L1") + units(50, "later", state=State.SKIPPED, limit="L1")
    stage.publish(held, active_limits=[ActiveLimit(limit, 650, 0, time.time() + 1500)])
    async with stage.seated() as seat:
        await seat.sees(r"(?s)b resumes now.*L1 Usage limit · claude +resets .*in 2h[12]m.*next probe at ")
        assert seat.text.count("You've hit your limit") == 1
        await seat.press("v")
        await seat.until(lambda: seat.text.partition("Units")[2].rpartition("╰")[0].count("○") == 650)
        for key, index in [("l", 1), ("right", 2), ("j", 78), ("h", 77), ("left", 76), ("k", 0)]:
            await seat.press(key)
            assert seat.selected == f"work:u{index}", key
        await seat.sees("skipped work:u0 · held by limit L1")
        await seat.press("v")
        await seat.sees("STATE +UNIT")


async def test_the_mouse_selects_opens_scrolls_and_presses(stage):
    work = units(200)
    stage.publish([*work[:-1], edited(work[-1], state=State.FAILED, error="boom")])
    async with stage.seated(size=LARGE) as seat:
        await seat.click("work:u7 ")
        await seat.until(lambda: seat.selected == "work:u7")
        await seat.click("Cancel")
        await seat.until(lambda: stage.commands == [Cancel(("work:u7",))])
        await seat.pilot._post_mouse_events([events.MouseScrollDown], offset=(20, 30), times=1)
        await seat.loses("work:u2 ")
        await seat.click("work:u9 ", times=2)
        await seat.sees(r"(?s)─ work:u9 ─.*Attempts")
        await seat.click("1 failed")
        await seat.sees("Units 1 of 200 · failed")


async def test_nobodys_text_is_markup_or_obeyed_by_the_terminal(stage):
    nasty = "[b]x[/i]\x1b]0;t\x07"
    stage.publish(
        [unit_with(f"work:{nasty}", "work", state=State.FAILED, error=nasty)], why=nasty, plan=nasty
    )
    async with stage.seated(size=LARGE) as seat:
        for key in ("k", "v", "enter", "e"):
            await seat.press(key)
            await seat.sees(r"work:\[b\]x\[/i\]\\x1b\]0;t\\x07")
            assert not {"\x1b", "\x07"} & set(seat.text)


async def test_every_page_survives_a_tiny_screen(stage):
    stage.publish([*units(5, state=State.FAILED, error="日本語" * 40), *units(2, "b", state=State.RUNNING)])
    async with stage.seated(size=(12, 5)) as seat:
        await seat.press("v", "j", "enter", "tab", "e", "t", "m", "?")
        await seat.pilot.resize_terminal(80, 24)
        await seat.sees("Steer the run")
