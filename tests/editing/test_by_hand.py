from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer
from tests.editing.repository import units
from tests.project import UNTIL_GO

SUMMARY = """
[[phase]]
name = "summary"
command = ["echo", "{{ phases.work | map(attribute='result') | join('+') }}"]
"""
LIMIT = 'echo "You\'ve hit your usage limit. Try again in 3 hours." >&2; exit 1'


def test_a_unit_is_opened_in_its_worktree_and_once_done_by_hand_unblocks_the_next_phase(project, repository):
    claude = project.write(
        "bin/claude",
        f"""
        #!/bin/sh
        [ "$1" = -p ] && exec {" ".join(AGENT)} "$@"
        echo "$* $STYLE"
        cat >by-hand.txt
        """,
        executable=True,
    )
    more = 'worktree = true\ncheck = ["false"]\nlauncher = ["env"]\nenv = { STYLE = "{{ vars.style }}" }\n'
    with Provider(lambda request: Answer("I give up.")) as provider:
        project.agents(provider, more=more + "output = 'go-out'\n" + SUMMARY, program=[str(claude)])
        project.run("--var", "style=terse", code=1)
    unit = units(project)["work:a"]
    assert project.states() == {"work:a": "failed", "summary": "skipped"}

    opened = project.fansup("open", "plan.toml", "work:a", input="typed in")
    assert opened.stdout == f"--resume {unit.conversation.id} terse\n"
    assert "fansup ctl plan.toml done work:a" in opened.stderr
    project.fansup("ctl", "plan.toml", "done", "work:a", "--result", "-", input="mended\n")

    assert repository.show(unit.checkout.branch, "by-hand.txt") == "typed in"
    assert project.lines("go-out") == ["mended"]
    project.run("--var", "style=terse")
    assert project.results() == {"work:a": "mended", "summary": "mended"}
    assert "has no conversation" in project.fansup("open", "plan.toml", "summary", code=2).stderr


def test_finishing_the_unit_that_a_live_run_waits_for_lets_the_run_go_on(project, repository):
    more = "worktree = true\npool = 'limited'\noutput = 'go-out'\n"
    project.shell(f"echo half >work.txt; {LIMIT}", more=more + SUMMARY)
    run = project.start()
    run.says("Limit L1")
    project.write("go-out", "written by hand")

    assert "two agents would share it" in project.fansup("open", "plan.toml", "work:a", code=2).stderr
    project.ctl("done", "work:a")

    assert run.wait() == 0
    assert project.states() == {"work:a": "done", "summary": "done"}
    assert repository.show(units(project)["work:a"].checkout.branch, "work.txt") == "half"
    assert project.lines("go-out") == ["written by hand"]


def test_a_result_given_by_hand_must_suit_the_plan_and_feeds_the_pipeline(project):
    each = '[[phase]]\nname = "each"\nfor_each = { phase = "work", split = "json" }\nshell = "true"'
    project.shell(f"[ $FANSUP_ITEM = busy ] || exit 1; {UNTIL_GO}; echo []", ["busy", "stuck"], each)
    project.write("prose", "No findings to speak of.")
    project.write("findings", '["one", "two"]')
    run = project.start()
    project.until(running=1, failed=1)

    assert "Cancel it first" in project.ctl("done", "work:busy", code=2)
    assert "needs a JSON result" in project.ctl("done", "work:stuck", "--result", "prose", code=2)
    project.ctl("done", "work:stuck", "--result", "findings")
    project.touch("go")

    assert run.wait() == 0
    assert [unit.item for unit in units(project).values() if unit.phase == "each"] == ["one", "two"]
