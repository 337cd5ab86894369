"""The review page, on units that the test makes up."""

import threading

import pytest
from textual import events

from fansup.common.errors import UserError
from fansup.core.commands import Approve, Cancel, Send, Undo
from fansup.core.states import Reason, State
from fansup.ipc.messages import Reply
from fansup.tui.review.changes import FileChange
from tests.tui.driving import LARGE, SMALL, units
from tests.units import edited

pytestmark = pytest.mark.anyio


def blocked(count, reason=Reason.APPROVAL, **fields):
    return units(count, state=State.BLOCKED, reason=reason, error="it waits", **fields)


def patch(path, lines):
    head = f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n"
    return head + "\n".join(f"+{line}" for line in lines)


def reviewing(stage, diffs=None, changes=None, **options):
    return stage.seated(
        page="review",
        read_diff=lambda unit: (diffs or {}).get(unit.item, ""),
        read_changes=lambda unit: (changes or {}).get(unit.item, []),
        **options,
    )


def changed(path, added, removed=0, status="M"):
    return FileChange(status, path, path, added, removed)


async def sent(seat, stage, count):
    await seat.until(lambda: len(stage.commands) >= count)
    return stage.commands


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_blocked_units_come_first_and_their_question_before_their_answer(stage, size):
    gone, done, waiting, held, asking = units(5)
    stage.journal.put_result(asking.id, "I looked at both.")
    stage.publish(
        [
            edited(gone, state=State.CANCELLED),
            edited(done, state=State.DONE),
            waiting,
            edited(held, state=State.BLOCKED, reason=Reason.APPROVAL),
            edited(asking, state=State.BLOCKED, reason=Reason.QUESTION, error="Which database?"),
        ]
    )
    async with stage.seated(size=size) as seat:
        await seat.sees("2 need you: 1 question, 1 approval · V reviews")
        await seat.press("V")
        await seat.sees(r"(?s)question +work:u4.*approval +work:u3.*done +work:u1.*cancelled +work:u0")
        await seat.sees(r"(?s)question: Which database\?.*`i` sends your answer.*I looked at both")
        assert "work:u2" not in seat.text


async def test_each_decision_moves_on_at_once_and_is_final_only_with_its_reply(stage):
    stage.publish(before := blocked(4))
    async with reviewing(stage) as seat:
        await seat.press("y", "x", "i", *"why", "enter")
        assert await sent(seat, stage, 3) == [
            Approve(("work:u0",), grace=10),
            Cancel(("work:u1",)),
            Send("work:u2", "why", grace=10),
        ]
        await seat.sees(r"(?s)approving +work:u0.*rejecting +work:u1.*sending +work:u2.*─ work:u3 ─")
        stage.set(before[0], State.QUEUED, reason=None)
        stage.send(Reply(1, True, "Approved."))
        stage.send(Reply(2, False, "it has landed."))
        await seat.sees(r"(?s)approved +work:u0.*refused work:u1.*sending +work:u2")
        await seat.press("k", "k")
        await seat.sees("Refused: it has landed")


async def test_a_comment_that_arrives_in_one_burst_with_its_enter_is_sent_whole(stage):
    stage.publish(blocked(1))
    async with reviewing(stage) as seat:
        await seat.press("i")
        await seat.sees("Message")
        for key in [*"keep", "enter"]:
            seat.app.post_message(events.Key(key, key if len(key) == 1 else None))
        assert await sent(seat, stage, 1) == [Send("work:u0", "keep", grace=10)]


async def test_a_unit_that_has_changed_says_so_before_it_is_approved(stage):
    stage.publish(blocked(1, is_changed=True))
    async with reviewing(stage) as seat:
        await seat.sees("something that it used has changed")


async def test_undo_goes_back_through_the_decisions_that_were_not_refused(stage):
    stage.publish(before := blocked(3))
    async with reviewing(stage) as seat:
        await seat.press("y", "x", "y")
        stage.set(before[0], State.QUEUED, reason=None)
        stage.send(Reply(1, True, "Approved."))
        stage.send(Reply(2, False, "no."))
        await seat.sees("refused work:u1")
        await seat.press("z", "z")
        assert (await sent(seat, stage, 5))[3:] == [Undo((before[2],)), Undo((before[0],))]
        await seat.sees("─ work:u0 ─")
        await seat.press("z")
        await seat.sees("nothing to undo")


async def test_a_decision_that_overtakes_an_undo_goes_back_to_the_same_record(stage):
    stage.publish(before := blocked(1))
    async with reviewing(stage) as seat:
        await seat.press("y")
        stage.set(before[0], State.QUEUED, reason=None)
        stage.send(Reply(1, True, "Approved."))
        await seat.sees("approved +work:u0")
        await seat.press("z", "x", "z")
        assert (await sent(seat, stage, 4))[3] == Undo((before[0],))


async def test_holding_the_key_down_does_not_restore_a_rejected_unit(stage):
    first, second = blocked(2)
    stage.publish([first, edited(second, state=State.CANCELLED, reason=None)])
    async with reviewing(stage) as seat:
        await seat.press("y", "y", "y", "z")
        assert await sent(seat, stage, 2) == [Approve((first.id,), grace=10), Undo((first,))]


async def test_a_decision_that_the_supervisor_never_answered_is_not_shown_as_made(stage):
    before = blocked(1)
    stage.journal.put_units({unit.id: unit for unit in before})
    stage.publish(before)
    async with reviewing(stage) as seat:
        await seat.press("y")
        await sent(seat, stage, 1)
        stage.hang_up()
        await seat.sees("approval +✗ refused work:u0")


async def test_marked_units_are_decided_on_and_undone_together(stage):
    asking, *others = blocked(4)
    stage.publish([edited(asking, reason=Reason.QUESTION), *others])
    async with reviewing(stage) as seat:
        await seat.press("j", "A", "space")
        await seat.sees("2 marked")
        await seat.press("y", "z")
        assert await sent(seat, stage, 2) == [
            Approve(("work:u2", "work:u3"), grace=10),
            Undo(tuple(others[1:])),
        ]


async def test_units_are_sorted_by_size_and_searched_by_path_and_answer(stage):
    stage.journal.put_result("work:u0", "It was an Overflow.")
    stage.publish(blocked(3, branch="b"))
    changes = {
        "u0": [changed("a.py", 1)],
        "u1": [changed("db/schema.sql", 5)],
        "u2": [changed("c.py", 2, 70)],
    }
    async with reviewing(stage, changes=changes) as seat:
        await seat.sees(r"work:u2 +1 file +\+2 +-70")
        await seat.press("S")
        await seat.sees(r"(?s)approval +work:u2.*approval +work:u1.*approval +work:u0")
        await seat.press("/", *"schema", "enter")
        await seat.sees(r"(?s)1/1 of 3.*─ work:u1 ─")
        await seat.press("/", *"overf", "enter")
        await seat.sees(r"(?s)1/1 of 3.*─ work:u0 ─")
        await seat.press("escape")
        await seat.sees("Review 3/3 ")


async def test_a_deleted_test_stands_out(stage):
    stage.publish(blocked(2, branch="b"))
    changes = {
        "u0": [changed("a.py", 1), changed("tests/a.py", 0, 9, "D")],
        "u1": [changed("tests/b.py", 3, 1)],
    }
    async with reviewing(stage, changes=changes) as seat:
        await seat.sees(r"(?s)work:u0 +! tests +2 files.*work:u1 +1 file.*tests/a\.py +! test deleted")


async def test_all_of_a_long_diff_can_be_reached_and_the_place_in_it_is_kept(stage):
    everyone = blocked(2, branch="b")
    stage.journal.put_units({unit.id: unit for unit in everyone})
    stage.publish(everyone)
    lines = [f"line {number}" for number in range(50_000)]
    diffs = {"u1": patch("a.txt", lines) + "\n" + patch("b.txt", ["x" * 5000 + " finis"])}
    async with reviewing(stage, diffs) as seat:
        await seat.press("j")
        await seat.sees(r"\+line 0 ")
        await seat.press("tab", "G")
        await seat.sees("finis")
        await seat.press("g", "l", "l", "K", "escape", "escape", "V")
        await seat.sees(r"50000 \+line 49999")
    async with reviewing(stage, diffs, live=False) as seat:
        await seat.sees(r"(?s)─ work:u1 ─.*50000 \+line 49999")


async def test_keys_work_while_git_is_slow_and_its_error_is_shown(stage):
    go = threading.Event()

    def read(unit):
        go.wait(60)
        raise UserError("its branch is gone.")

    stage.publish(blocked(2, branch="b"))
    async with stage.seated(page="review", read_diff=read, read_changes=read) as seat:
        await seat.press("j")
        await seat.sees("(?s)─ work:u1 ─.*Reading the diff")
        go.set()
        await seat.sees("cannot be shown: its branch is gone")


async def test_untrusted_text_stays_text(stage):
    text = "[bold]\x1b[2J"
    stage.journal.put_result("work:u0", f"answer {text}")
    stage.publish([edited(blocked(1, Reason.QUESTION, branch="b")[0], error=f"ask {text}")])
    changes = {"u0": [changed(f"file {text}", 1), changed("b", 1)]}
    async with reviewing(stage, {"u0": patch("a", [f"code {text}"])}, changes, size=LARGE) as seat:
        for word in "ask", "answer", "file", "code":
            await seat.sees(rf"{word} \[bold\]\\x1b\[2J")
        await seat.press("i")
        await seat.sees(r"(?s)Comment.*ask \[bold\]")
        assert "\x1b" not in seat.text


async def test_a_blocked_units_page_has_its_remedy_and_its_answer_and_approves_it(stage):
    stage.journal.put_result("work:u0", "I could not run make.")
    stage.publish(blocked(2, Reason.DENIED))
    async with stage.seated() as seat:
        await seat.press("g", "enter")
        await seat.sees(r"(?s)denied: it waits.*`args`.*`i`.*I could not run make")
        await seat.press("y", "escape", "j", "y")
        assert await sent(seat, stage, 2) == [Approve((id,), grace=10) for id in ("work:u0", "work:u1")]


async def test_the_cockpit_does_not_count_down_while_a_unit_is_blocked(stage):
    stage.publish(blocked(1))
    async with stage.seated(owner=True) as seat:
        stage.publish(exit_code=75)
        await seat.sees("The run waits for you")
        assert seat.app.ui.closes_at is None


async def test_a_config_keeps_the_keys_that_the_page_would_use(stage, tmp_path):
    (tmp_path / "fansup").mkdir()
    (tmp_path / "fansup/config.toml").write_text('[keymap]\ntimeline = "y"\npause = "space"\nnotices = "V"')
    stage.publish(blocked(1))
    async with reviewing(stage, environ={"XDG_CONFIG_HOME": str(tmp_path)}) as seat:
        await seat.press("y")
        assert (seat.app.main_screen.page, stage.commands) == ("timeline", [])


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        (changed("pkg/a_test.go", 1, 2), "test shrunk"),
        (changed("web/a.spec.ts", 0, 2, "D"), "test deleted"),
        (changed("src/CartTest.java", 0, 2), "test shrunk"),
        (FileChange("R", "test_a.py", "a.py.off", 0, 0), "test moved away"),
        (changed("test_a.py", 2, 2), ""),
        (changed("src/latest.py", 0, 2, "D"), ""),
        (changed("contests/a.py", 0, 2), ""),
    ],
)
def test_which_changes_cut_tests(file, harm):
    assert file.harm_to_tests == harm
