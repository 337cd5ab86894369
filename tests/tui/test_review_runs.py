"""Reviewing and steering real runs, both live and ended."""

import sys
import threading

import pytest

from fansup.core.commands import Approve, Cancel
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer
from tests.editing.repository import Repository, units
from tests.editing.test_landing import BRANCH, LAND, OWN_FILE
from tests.project import UNTIL_GO
from tests.tui.driving import LARGE, watching
from tests.tui.pseudo_terminal import PseudoTerminal

pytestmark = pytest.mark.anyio
HELD = f"{LAND}approve = true\n"


@pytest.fixture
def own_environment(project, monkeypatch):
    """A supervisor that the cockpit starts inherits the environment of the test's own process."""
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)


async def test_an_ended_run_is_reviewed_and_carried_on(project, own_environment):
    project.shell(OWN_FILE, "abc", more=HELD)
    repository = Repository(project, {})
    project.run(code=75)
    async with watching(project, page="review") as seat:
        await seat.sees(r"(?s)work:a +1 file +\+1 +-0.*a\.txt.*1 \+a")
        await seat.press("y", "y", "z", "x", "y", "C")
        await seat.sees(r"(?s)✓ approved +work:a.*rejected +work:b.*✓ approved +work:c")
        await seat.sees("FINISHED")
    assert repository.changes(BRANCH) == ["a.txt", "c.txt"]


async def test_an_approval_in_a_live_run_is_undone_before_it_lands(project):
    project.shell(f'{OWN_FILE}; cd "$TEST_PROJECT"; {UNTIL_GO}', "ab", more=HELD)
    Repository(project, {})
    project.touch("go-a")
    project.start()
    async with watching(project, page="review") as seat:
        await seat.sees("approval +work:a")
        await seat.press("y")
        await seat.sees("approved +work:a")
        await seat.press("z")
        await seat.sees(r"\? approval +work:a")
    assert not units(project)["work:a"].checkout.landed


async def test_renamed_deleted_and_binary_files_are_counted(project):
    line = r"mv old.txt 'né w.txt'; rm test_a.py; printf '\0\1' >a.bin"
    project.shell(line, more="worktree = true")
    Repository(project, {"old.txt": "kept\n", "test_a.py": "one\ntwo\n"})
    project.run()
    async with watching(project, page="review", size=LARGE) as seat:
        await seat.sees(r"done +work:a +! tests +3 files +\+0 +-2")
        await seat.sees(r"(?s)test_a\.py +! test deleted.*a\.bin +new.*né w\.txt +renamed")
        await seat.press("y")
        await seat.sees("approved +work:a")
    assert units(project)["work:a"].review.is_approved


async def test_a_comment_goes_to_each_marked_unit(project):
    with Provider(lambda request: Answer(request.user_text)) as provider:
        project.agents(provider, "abc")
        project.run()
        async with watching(project, page="review") as seat:
            await seat.press("space", "space", "i", *"shorter", "enter")
            await seat.sees(r"(?s)commented +work:a.*commented +work:b.*─ work:c ─")
        project.run()
    assert ["shorter" in result for result in project.results().values()] == [True, True, False]


async def test_an_ended_run_is_retried_and_cancelled_and_keeps_its_variables(project, own_environment):
    more = 'env = { WORD = "{{ vars.word }}" }'
    project.shell('echo "$WORD"; [ $FANSUP_ATTEMPT = 2 ]', "abc", more=more)
    project.run("--var", "word=hello", code=1)
    async with watching(project) as seat:
        await seat.press("g", "r")
        await seat.sees("queued +work:a")
        await seat.press("j", "x", "R")
        await seat.sees(r"(?s)C carries the run on.*cancelled +work:b.*queued +work:c")
        await seat.press("C")
        await seat.sees(r"(?s)FINISHED.*done +work:a .*hello")


async def test_what_ctl_does_to_an_ended_run_is_shown(project):
    project.shell("true", "ab", more="approve = true")
    project.run(code=75)
    async with watching(project) as seat:
        await seat.sees("2 need you")
        project.ctl("cancel", "work:a")
        await seat.sees("1 needs you")


async def test_a_supervisor_that_cannot_start_says_why(project, own_environment):
    project.shell("true", "ab")
    project.run("--first=1", code=75)
    project.write("plan.toml", "[[phase")
    async with watching(project, size=LARGE) as seat:
        await seat.press("C")
        await seat.sees("not valid TOML")


async def test_commands_for_an_ended_run_wait_their_turn_and_outlast_the_screen(project):
    project.shell("true", "abc", more="approve = true")
    project.run(code=75)
    go, begun = threading.Event(), []

    def execute(command):
        begun.append(command)
        go.wait(60)
        return "Recorded."

    async with watching(project, page="review", execute_offline=execute) as seat:
        await seat.press("y", "x")
        await seat.sees("(?s)─ work:c ─.*Recording 2 decisions")
        assert len(begun) <= 1
    go.set()
    seat.app.finish()
    assert begun == [Approve(("work:a",), grace=10), Cancel(("work:b",))]


def test_the_command_opens_the_page_and_records_what_was_typed_just_before_quitting(project):
    project.shell("echo fine", "ab", more="approve = true")
    project.run(code=75)
    assert "needs a terminal" in project.fansup("review", code=2).stderr
    with PseudoTerminal([sys.executable, "-m", "fansup", "review"], env=project.env, cwd=project.path) as tty:
        tty.wait_for("Review 1/2")
        tty.type("yxq")
        assert tty.wait_for_exit() == 0
    assert [(unit.review.is_approved, unit.state == "cancelled") for unit in units(project).values()] == [
        (True, False),
        (False, True),
    ]
