import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.editing.repository import units
from tests.project import UNTIL_GO, eventually

WORKTREE = "worktree = true\n"


@pytest.mark.slow
def test_units_that_start_together_each_commit_on_a_branch_and_leave_the_checkout_alone(project, repository):
    items = ["../../up", "a b", "a-b", "--force", "x.lock", "@{-1}", "名前", "A", "a", "$(exit)", "q" * 300]
    project.write("notes.txt", "staged\n")
    repository.git("add", "notes.txt")
    project.write("lib/code.txt", "not staged\n")
    project.write("untracked.txt", "mine\n")
    for hook in ("pre-commit", "commit-msg", "post-checkout", "reference-transaction"):
        project.write(f".git/hooks/{hook}", "#!/bin/sh\nexit 1\n", executable=True)
    repository.git("config", "commit.gpgSign", "true")
    before = repository.checkout()
    line = 'cat code.txt; printf %s "$FANSUP_ITEM" >item.txt; touch build.cache; git add item.txt'
    project.shell(line, items, WORKTREE + 'cwd = "lib"', run="concurrency = 16\nadaptive = false")

    # As in a git hook, or under `git rebase --exec`.
    project.run(env={"GIT_DIR": f"{project.path}/.git", "GIT_INDEX_FILE": f"{project.path}/.git/index"})

    rows = [json.loads(row) for row in project.fansup("results", "plan.toml", "--json").stdout.splitlines()]
    assert [row["item"] for row in rows] == items
    for row in rows:
        assert row["result"] == "old"
        assert repository.changes(row["branch"]) == ["lib/item.txt"]
        assert repository.show(row["branch"], "lib/item.txt") == row["item"]
    assert repository.git("log", "-1", "--format=%an: %s", rows[1]["branch"]) == "fansup: work:a b"
    assert {path.parent for path in repository.worktrees()} == {project.folder.worktrees}
    assert repository.checkout() == before


def test_a_worktree_is_set_up_once_and_kept_across_attempts_and_runs(project, repository):
    repository.git("config", "user.name", "Configured")
    repository.git("config", "user.email", "configured@localhost")
    line = """echo $FANSUP_ATTEMPT >>attempts.txt
    case $FANSUP_ATTEMPT in 1) echo 'API Error: 529 Overloaded' >&2; exit 1;; 2) exit 3;; esac"""
    project.shell(line, more=WORKTREE + 'setup = "echo ready >>setup.txt"')
    project.run(code=1)
    project.write("later.txt", "The user goes on working.\n")
    repository.commit()

    project.run("--retry-failed")

    branch = units(project)["work:a"].checkout.branch
    assert repository.show(branch, "attempts.txt").split() == ["1", "2", "3"]
    assert repository.show(branch, "setup.txt") == "ready"
    assert "later.txt" not in repository.git("ls-tree", branch)
    assert repository.git("log", "-1", "--format=%an", branch) == "Configured"


def test_a_setup_that_fails_or_hangs_fails_its_unit_before_any_attempt(project, repository):
    setup = "case $FANSUP_ITEM in broken) echo no such package >&2; exit 4;; slow) sleep 600;; esac"
    project.shell("true", ["broken", "slow"], WORKTREE + f"timeout = 2\nsetup = '{setup}'")

    project.run(code=1)

    assert {id: (unit.error, unit.attempts) for id, unit in units(project).items()} == {
        "work:broken": ("setup exited 4: no such package", 0),
        "work:slow": ("setup timed out after 2s", 0),
    }
    assert not project.processes()


def test_a_setup_that_outlives_the_supervisor_is_waited_for_and_not_repeated(project, repository):
    setup = f"echo ready | tee -a setup.txt >$TEST_PROJECT/go.began; (cd $TEST_PROJECT; {UNTIL_GO})"
    project.shell("cat setup.txt", more=WORKTREE + f"setup = '{setup}; echo whole >>setup.txt'")
    first = project.start()
    eventually(lambda: project.lines("go.began"))
    first.kill()

    second = project.start()
    project.touch("go")

    assert second.wait() == 0
    assert repository.show(units(project)["work:a"].checkout.branch, "setup.txt").split() == [
        "ready",
        "whole",
    ]


def test_a_worktree_that_a_power_cut_left_half_made_is_made_again(project, repository):
    project.write(".git/info/attributes", "notes.txt filter=slow\n")
    repository.git("config", "filter.slow.smudge", f"cd $TEST_PROJECT; touch go.began; {UNTIL_GO}; cat")
    project.shell("echo work >work.txt", more=WORKTREE)
    project.start()
    eventually((project.path / "go.began").exists)
    project.close()

    project.touch("go")
    project.run()

    assert repository.changes(units(project)["work:a"].checkout.branch) == ["work.txt"]


def test_whatever_an_agent_does_with_git_its_work_goes_on_its_own_branch_or_stays_put(project, repository):
    repository.git("branch", "develop")
    line = """echo work >work.txt; commit="git -c user.name=a -c user.email=a@localhost commit -qm own"
    case $FANSUP_ITEM in
      idle) rm work.txt;;
      commits) git add .; $commit;;
      detaches) git switch -q --detach; git add .; $commit; echo more >more.txt;;
      switches) git switch -q develop;;
      goes-back) git add .; $commit; git switch -q --detach main; echo more >more.txt;;
      unlinks) rm .git; git init -q;;
    esac"""
    project.shell(line, ["idle", "commits", "detaches", "switches", "goes-back", "unlinks"], WORKTREE)
    before = repository.checkout()

    project.run(code=1)

    ended = {unit.item: unit for unit in units(project).values()}
    assert {
        item: repository.changes(unit.checkout.branch) for item, unit in ended.items() if unit.state == "done"
    } == {
        "idle": [],
        "commits": ["work.txt"],
        "detaches": ["more.txt", "work.txt"],
        "switches": ["work.txt"],
    }
    assert "lacks some of its commits" in ended["goes-back"].error
    assert Path(ended["goes-back"].checkout.cwd, "more.txt").exists()
    assert "no longer a worktree" in ended["unlinks"].error
    assert repository.changes("develop") == []
    assert repository.checkout() == before


def test_a_lock_that_a_living_git_holds_is_waited_for_however_old_it_is(project, repository):
    project.shell("echo work >notes.txt; false", more=WORKTREE)
    project.run(code=1)
    unit = units(project)["work:a"]
    editor = {"GIT_EDITOR": f"cd $TEST_PROJECT; touch go.began; {UNTIL_GO}; echo by hand >"}
    identity = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    with subprocess.Popen(
        ["git", *identity, "commit", "-qa"], cwd=unit.checkout.cwd, env=project.env | editor
    ) as git:
        eventually((project.path / "go.began").exists)
        lock = Path(repository.git("rev-parse", "--git-path", "index.lock", cwd=unit.checkout.cwd))
        os.utime(lock, (0, 0))
        project.shell("true", more=WORKTREE)
        run = project.start("--retry-failed")
        complaint, seen = project.folder.step("work:a", "commit") / "stderr", set()

        def refusals():
            with suppress(OSError):
                seen.update([complaint.stat().st_mtime_ns] if "index.lock" in complaint.read_text() else [])
            return len(seen)

        eventually(lambda: refusals() >= 3)
        project.touch("go")

    assert (git.returncode, run.wait()) == (0, 0)
    assert repository.git("log", "-1", "--format=%s", unit.checkout.branch) == "by hand"


def test_later_phases_work_in_the_worktree_of_their_source_which_clean_keeps_for_them(project, repository):
    later = """
    [[phase]]
    name = "read"
    for_each = { phase = "work" }
    cwd = "{{ source.cwd }}"
    command = ["sh", "-c", "cat item.txt; echo $0", "{{ source.branch }}"]

    [[phase]]
    name = "stack"
    for_each = { phase = "read" }
    cwd = "{{ source.cwd }}"
    worktree = true
    shell = "cp item.txt copy.txt"
    """
    project.shell("echo $FANSUP_ITEM >item.txt", more=WORKTREE + later)
    project.run("--first", "2", code=75)

    assert "stack:a may still need it" in project.fansup("clean", "plan.toml").stdout
    project.run()

    ended = units(project)
    assert project.results()["read:a"].split() == ["a", ended["work:a"].checkout.branch]
    assert repository.changes(ended["work:a"].checkout.branch) == ["item.txt"]
    assert repository.changes(ended["stack:a"].checkout.branch) == ["copy.txt", "item.txt"]


def test_clean_removes_only_what_is_committed_and_a_retry_makes_its_worktree_again(project, repository):
    repository.git("config", "status.showUntrackedFiles", "no")
    line = """cat setup.cache || exit; [ -e $TEST_PROJECT/go ] && exit
    case $FANSUP_ITEM in
      done|edited) echo work >work.txt;;
      unfinished) echo half >work.txt; exit 1;;
      detached) git switch -q --detach
        git -c user.name=a -c user.email=a@localhost commit -q --allow-empty -m x; exit 1;;
      empty) exit 1;;
    esac"""
    items = ["done", "edited", "unfinished", "detached", "empty"]
    project.shell(line, items, WORKTREE + 'setup = ["touch", "setup.cache"]')
    project.run(code=1)
    ended = {unit.item: unit for unit in units(project).values()}
    Path(ended["edited"].checkout.cwd, "by-hand.txt").write_text("mine")

    said = project.fansup("clean", "plan.toml").stdout

    assert "Removed 2 worktrees" in said
    assert "(work:detached): it has commits that are on no branch" in said
    assert repository.worktrees() == {
        Path(ended[item].checkout.cwd) for item in ("edited", "unfinished", "detached")
    }
    assert repository.show(ended["done"].checkout.branch, "work.txt") == "work"
    project.touch("go")
    project.run("--retry-failed")
    assert units(project)["work:empty"].checkout.branch == ended["empty"].checkout.branch
    assert repository.show(ended["unfinished"].checkout.branch, "work.txt") == "half"


def test_uncommitted_work_survives_a_fresh_start_a_lost_journal_and_a_move(project, repository):
    project.shell("echo work >>work.txt; test -e $TEST_PROJECT/go", more=WORKTREE + 'cwd = "lib"')
    project.run(code=1)
    old = units(project)["work:a"]

    project.run("--fresh", code=1)
    new = units(project)["work:a"]
    (aside,) = repository.worktrees() - {Path(new.checkout.cwd).parent}
    assert new.checkout.branch != old.checkout.branch
    assert repository.git("status", "--short", cwd=aside) == "?? lib/work.txt"

    for file in project.folder.path.glob("journal.db*"):
        file.unlink()
    shutil.rmtree(project.folder.path / "units")
    project.run(code=1)

    project.path = project.path.rename(project.path.with_name("moved"))
    project.env["TEST_PROJECT"] = str(project.path)
    project.touch("go")
    project.run("--retry-failed")
    assert repository.show(units(project)["work:a"].checkout.branch, "lib/work.txt").split() == ["work"] * 3


def test_a_unit_follows_its_plan_into_a_worktree_and_a_copy_of_the_project_cannot_take_it(
    project, repository
):
    line, setup = "echo work >work.txt; test -e $TEST_PROJECT/go", 'setup = ["touch", "setup.cache"]\n'
    project.shell("false", more=setup)
    project.run(code=1)
    project.shell(line, more=setup + WORKTREE)
    project.run("--retry-failed", code=1)
    assert not project.lines("work.txt")
    assert Path(units(project)["work:a"].checkout.cwd, "setup.cache").exists()

    shutil.copytree(project.path, project.path.with_name("copy"))
    copied = project.fansup("run", "../copy/plan.toml", "--retry-failed", code=1)
    assert "belongs to another repository" in copied.stdout

    project.shell(line, more=setup + WORKTREE + 'cwd = "lib"')
    project.touch("go")
    project.run("--retry-failed")
    assert repository.changes(units(project)["work:a"].checkout.branch) == ["lib/work.txt", "work.txt"]


def test_a_worktree_needs_a_repository_and_nothing_starts_without_one(project):
    project.shell("touch ran", more=WORKTREE)

    refusal = project.fansup(
        "run", "plan.toml", code=2, env={"GIT_CEILING_DIRECTORIES": str(project.path.parent)}
    )

    assert "needs a git repository with a commit" in refusal.stderr
    assert not project.folder.path.exists()


def test_a_later_stage_still_finds_its_source_after_a_move_and_is_unchanged_by_clean(project, repository):
    review = 'name = "review"\nfor_each = { phase = "work" }\ncwd = "{{ source.cwd }}"\nshell = "cat made"'
    project.shell("echo x > made", more=f"{WORKTREE}[[phase]]\n{review}")
    project.run("--first", "1", code=75)
    home = project.path
    project.path = home.rename(home.with_name("moved"))
    project.run()
    subprocess.run(
        ["git", "worktree", "repair", *project.folder.worktrees.iterdir()], cwd=project.path, check=True
    )

    assert "Removed 1 worktree" in project.fansup("clean", "plan.toml").stdout
    assert "0 changed" in project.run("--rerun-changed")


def test_setup_runs_again_in_a_directory_that_has_changed(project):
    for name in "one", "two":
        (project.path / name).mkdir()
        project.shell("cat ready", more=f'setup = "touch ready"\ncwd = "{name}"')
        project.run("--rerun-changed")
        assert (project.path / name / "ready").exists()
