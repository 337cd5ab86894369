"""A check that cannot pass stops its phase, and mending it pays for no finished work again."""

import pytest

from fansup.core.commands import Resume, RetryFailed

pytestmark = pytest.mark.anyio
ITEMS = [str(number) for number in range(40)]


def checks_end(rig, code, printed="not found"):
    rig.behave = lambda child, argv: (code, printed) if child.folder.name.endswith("check") else (0, "answer")


def paid(rig):
    return sum(name.isdecimal() for name in rig.spawned)


def plan(project, more="", items=ITEMS):
    project.shell(
        "work", items, f'check = "check"\noutput = "out/{{{{ item }}}}"\n{more}', run="concurrency = 1"
    )


@pytest.mark.parametrize("code", [126, 127])
async def test_a_check_that_cannot_run_costs_one_unit_however_often_the_plan_is_run(rig, project, code):
    plan(project, "check_retries = 2")
    checks_end(rig, code)
    for _ in range(2):
        assert (await rig.open().run(), paid(rig)) == (" ".join(["interrupted", *["skipped"] * 39]), 1)

    checks_end(rig, 0)
    assert (set((await rig.open().run()).split()), paid(rig)) == ({"done"}, 40)
    assert project.lines("out/0") == ["answer"]
    assert {attempt.outcome for attempt in rig.journal.attempts()} == {"done"}


async def test_resume_tries_the_check_again_and_a_true_failure_then_goes_back_to_the_agent(rig, project):
    plan(project, "check_retries = 1", "a")
    checks_end(rig, 127)
    await rig.open().run()
    checks_end(rig, 1)
    await rig.engine.commands.execute(Resume())
    assert (await rig.run(), rig.spawned) == ("failed", ["1", "1.check", "1.check", "2", "2.check"])


async def test_a_held_unit_whose_prompt_was_edited_too_runs_again(rig, project):
    plan(project, items="a")
    checks_end(rig, 127)
    await rig.open().run()
    plan(project, 'prompt = "new"', "a")
    checks_end(rig, 0)
    assert (await rig.open().run(), rig.spawned) == ("done", ["1", "1.check", "2", "2.check"])


async def test_once_a_unit_has_passed_a_check_that_cannot_run_is_the_units_failure(rig, project):
    plan(project, items="ab")
    rig.behave = lambda child, argv: (127 * (child.folder == project.folder.step("work:b", "1.check")), "")
    assert await rig.open().run() == "done failed"


@pytest.mark.parametrize(
    ("printed", "more", "ran"),
    [
        (lambda n: f"no tests ran in 0.{n}s", "", 10),
        (lambda n: f"test_{n} failed", "", 40),
        (lambda n: "", "", 10),
        (lambda n: "no tests ran", "repeat = 1", 40),
    ],
    ids=["the same words", "other words", "no words", "a comparison"],
)
async def test_checks_that_fail_in_the_same_words_are_a_streak(rig, project, printed, more, ran):
    plan(project, more)
    rig.behave = lambda child, argv: (int(child.folder.name.endswith("check")), printed(paid(rig)))
    states = (await rig.open().run()).split()
    assert (paid(rig), "failed" in states) == (ran, ran == 40)


@pytest.mark.parametrize(("code", "spawned"), [(0, ["1.check"]), (1, ["1.check", "2", "2.check"])])
async def test_a_retry_runs_the_check_first_and_pays_only_if_it_still_fails(rig, project, code, spawned):
    plan(project, items="a")
    checks_end(rig, 1)
    assert await rig.open().run() == "failed"
    checks_end(rig, code)
    await rig.engine.commands.execute(RetryFailed())
    assert (await rig.run(), rig.spawned[2:]) == ("failed" if code else "done", spawned)


async def test_a_streak_ignores_the_name_of_each_units_item(rig, project):
    items = [f"item{number}" for number in range(20)]
    plan(project, items=items)
    rig.behave = lambda child, argv: (
        int(child.folder.name.endswith("check")),
        f"no such file: tset/{items[paid(rig) - 1]}",
    )
    await rig.open().run()
    assert paid(rig) == 10


@pytest.mark.parametrize("more", [{}, {"first": 0}], ids=["a streak", "no agent may start"])
async def test_a_second_wrong_mend_pays_for_nothing(rig, project, more):
    plan(project, items=ITEMS[:12])
    rig.behave = lambda child, argv: (int(child.folder.name.endswith("check")), f"test_{paid(rig)} failed")
    assert set((await rig.open().run()).split()) == {"failed"}

    checks_end(rig, 1, "cannot open chek.py")
    await rig.open(retry_failed=True, **more).run()
    checks_end(rig, 0)

    assert (set((await rig.open().run()).split()), paid(rig)) == ({"done"}, 12)


async def test_a_retry_under_an_unchanged_check_is_no_streak(rig, project):
    plan(project, items=ITEMS[:10])
    checks_end(rig, 1)
    await rig.open().run()
    await rig.open(retry_failed=True).run()
    assert paid(rig) == 20


@pytest.mark.parametrize("before", ["", 'check = "old"'])
async def test_a_pass_counts_only_for_the_check_that_was_passed(rig, project, before):
    project.shell("work", "abcd", before, run="concurrency = 1")
    checks_end(rig, 0)
    await rig.open(first=1).run()
    project.shell("work", "abcd", 'check = "new"\ncheck_retries = 2', run="concurrency = 1")
    checks_end(rig, 127)
    assert (await rig.open().run(), paid(rig)) == ("done interrupted skipped skipped", 2)


async def test_only_gets_past_a_unit_whose_own_work_breaks_the_check(rig, project):
    plan(project, items="abc")
    rig.behave = lambda child, argv: (127 * (child.folder == project.folder.step("work:a", "1.check")), "")
    await rig.open().run()
    assert "`ctl redo` or `ctl cancel`" in rig.journal.trips()[0].advice
    assert (await rig.open(only=lambda id: id == "work:b").run()).split()[1] == "done"
