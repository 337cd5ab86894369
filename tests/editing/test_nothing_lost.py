"""All that an agent leaves is on its branch, or the unit says what is not. `clean` deletes no only copy."""

import json
import os
from pathlib import Path

import pytest

from tests.editing.repository import GIT, units
from tests.project import toml

WORKTREE = "worktree = true\n"
CHECK_OUT = f"setup = '{GIT} submodule -q update --init'\n"


def run(project, line, more="", code=0, **tables):
    """Run a line as the one unit of a phase with worktrees, and return that unit."""
    project.shell(line.replace("git ", f"{GIT} "), more=WORKTREE + more, **tables)
    project.run(code=code)
    return units(project)["work:a"]


def clean(project):
    return project.fansup("clean", "plan.toml").stdout


@pytest.mark.usefixtures("submodule")
@pytest.mark.parametrize(
    ("line", "more", "said"),
    [
        ("echo x >vendor/new.txt", "", "vendor is a submodule that is not checked out"),
        (
            "echo x >vendor/new.txt",
            CHECK_OUT,
            "changes in the submodule vendor are not on the branch: new.txt",
        ),
        ("cd vendor; echo x >new.txt; git add .; git commit -qm x", CHECK_OUT, "only in this worktree"),
    ],
)
def test_work_in_a_submodule_is_warned_of_and_never_cleaned_away(project, line, more, said):
    unit = run(project, line, more)

    assert said in unit.warning
    assert said in clean(project)
    assert Path(unit.checkout.cwd, "vendor/new.txt").exists()


@pytest.mark.usefixtures("submodule")
@pytest.mark.parametrize(
    "then", ["git commit -qam bump; git submodule -q deinit vendor", "git submodule -q update"]
)
def test_commits_in_a_submodule_are_kept_after_it_has_left_them(project, then):
    unit = run(project, f"(cd vendor; echo x >>up.txt; git commit -qam x); {then}", CHECK_OUT)

    assert "the submodule vendor has commits that exist only in this worktree" in unit.warning
    assert "Kept" in clean(project)


@pytest.mark.parametrize(
    ("line", "said", "kept"),
    [
        (
            "git checkout -q --detach; touch w; git add .; git commit -qm w; git checkout -q -",
            "on no branch",
            True,
        ),
        ("git checkout -qb feat; touch w; git add .; git commit -qm w; git checkout -q -", "on feat", False),
        ("git checkout -qb feat; echo w >notes.txt; git stash", "left work in git's stash", False),
        ("git reset -q --hard HEAD~1", "no longer holds the commit that it started from", False),
    ],
)
def test_work_that_an_agent_has_put_beside_its_branch_is_warned_of(project, repository, line, said, kept):
    project.write("second.txt", "")
    repository.commit()

    assert said in run(project, line).warning
    assert ("Kept" in clean(project)) is kept


def test_a_worktree_that_was_deleted_does_not_become_a_commit_that_deletes_everything(project, repository):
    unit = run(project, 'W=$PWD; cd /; rm -rf "$W"; mkdir "$W"; touch "$W/work"')

    assert repository.changes(unit.checkout.branch) == ["work"]
    assert "was deleted and has been restored" in unit.warning


def test_a_run_that_takes_over_an_earlier_runs_worktree_says_so(project, repository):
    first = run(project, "touch rejected")
    repository.git("clean", "-fdx", ".fansup")

    second = run(project, "true")

    assert (second.checkout.changed_files, f"builds on {first.checkout.branch}" in second.warning) == (
        1,
        True,
    )


@pytest.mark.usefixtures("submodule")
@pytest.mark.parametrize("more", ["", CHECK_OUT])
def test_an_untouched_submodule_brings_no_warning_and_does_not_stop_clean(project, more):
    assert run(project, "echo x >new.txt", more).warning is None
    assert "Removed 1 worktree" in clean(project)


@pytest.mark.parametrize(
    ("line", "has_history"),
    [
        ("git init -q", False),
        ("git init -q; git add .; git commit -qm x", True),
        ("git init -q; git add .; git commit -qm x; cd ..; git add web 2>&-; git commit -qm pointer", True),
    ],
)
def test_the_files_of_a_nested_repository_are_committed(project, repository, line, has_history):
    unit = run(project, f"mkdir web; cd web; echo x >index.html; touch a.cache; {line}")

    assert repository.changes(unit.checkout.branch) == ["web/index.html"]
    assert ("web is a repository of its own" in (unit.warning or "")) is has_history
    assert ("Kept" in clean(project)) is has_history


@pytest.fixture
def side(project, repository):
    """A branch that conflicts with any change to notes.txt."""
    repository.git("switch", "-qc", "side")
    project.write("notes.txt", "theirs\n")
    repository.commit()
    repository.git("switch", "-q", "main")


MERGE = "echo ours >notes.txt; git commit -qam ours; git merge side"


@pytest.mark.usefixtures("side")
@pytest.mark.parametrize("then", ["true", "git add --all"])
def test_an_unresolved_conflict_fails_the_unit(project, repository, then):
    unit = run(project, f"{MERGE}; {then}", code=1)

    assert "a conflict is not resolved in notes.txt" in unit.error
    assert repository.show(unit.checkout.branch, "notes.txt") == "ours"


@pytest.mark.usefixtures("side")
def test_a_resolved_merge_is_concluded_even_if_it_changes_no_file(project, repository):
    unit = run(project, f"{MERGE}; git checkout -q --ours notes.txt; git add --all")

    repository.git("merge-base", "--is-ancestor", "side", unit.checkout.branch)
    assert unit.warning is None


@pytest.mark.usefixtures("side")
def test_conflict_markers_that_the_agent_committed_itself_bring_a_warning(project):
    assert run(project, f"{MERGE}; git commit -qam merged").warning == "it adds conflict markers in notes.txt"


@pytest.mark.usefixtures("repository")
def test_a_unit_that_changed_nothing_says_so(project):
    project.shell('[ $FANSUP_ITEM = idle ] || touch a b; echo "Migrated!"', ["idle", "busy"], WORKTREE)

    assert "1 × it changed nothing" in project.run()
    rows = map(json.loads, project.fansup("results", "plan.toml", "--json").stdout.splitlines())
    assert [row["changed_files"] for row in rows] == [0, 2]
    assert [unit["changed_files"] for unit in project.status()["units"]] == [0, 2]


@pytest.mark.parametrize("line", ["touch work", "touch work; git add --all; git commit -qm own"])
def test_what_setup_left_is_committed_with_a_warning_but_not_a_link_that_leads_out(project, repository, line):
    project.write(".git/info/exclude", "node_modules/\n")
    setup = "ln -s $TEST_PROJECT/lib node_modules; ln -s lib/code.txt inside; touch package-lock.json"
    unit = run(project, line, f"setup = '{setup}'")

    assert repository.changes(unit.checkout.branch) == ["inside", "package-lock.json", "work"]
    assert "are not committed: node_modules" in unit.warning
    assert "committed too: inside, package-lock.json" in unit.warning
    assert unit.checkout.changed_files == 1
    assert "Removed 1 worktree" in clean(project)
    assert project.lines("lib/code.txt") == ["old"]


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize("step", ["setup", "check"])
def test_the_files_of_a_step_do_not_hide_that_the_agent_changed_nothing(project, step):
    unit = run(project, "true", f"{step} = 'touch package-lock.json'")

    assert (unit.checkout.changed_files, "it changed nothing" in unit.warning) == (0, True)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.usefixtures("repository")
def test_a_change_that_git_was_told_to_overlook_is_warned_of_and_kept(project, flag):
    unit = run(project, f"git update-index {flag} notes.txt lib/code.txt; echo new >>notes.txt")

    assert "told to overlook notes.txt (" in unit.warning
    assert "Kept" in clean(project)


@pytest.fixture
def stash(project, repository):
    project.write("notes.txt", "mine\n")
    repository.git(*GIT.split()[1:], "stash", "push", "-m", "precious")
    return repository.git("rev-parse", "stash")


def test_the_users_stash_is_put_back_after_an_agent_has_popped_it(project, repository, stash):
    unit = run(project, "git stash; git stash pop")

    assert repository.git("stash", "list", "--format=%H") == stash
    assert 'popped your stash "On main: precious"' in unit.warning
    assert "share your stash" in project.fansup("check", "plan.toml").stdout


def test_a_stash_entry_that_has_gone_is_named_with_the_way_to_get_it_back(project, stash):
    project.shell("git stash clear; touch $FANSUP_ITEM", "ab", WORKTREE, run="concurrency = 1")

    assert project.run().count(f"git stash store {stash}") == 1


@pytest.mark.usefixtures("repository")
def test_work_that_an_agent_left_in_the_stash_is_warned_of(project):
    assert "it left work in git's stash" in run(project, "echo x >notes.txt; git stash").warning


def test_a_rerun_says_that_it_builds_on_the_earlier_work(project, repository):
    run(project, "touch rejected")
    project.shell("touch wanted", more=WORKTREE)

    assert "on top of its earlier work" in project.run("--rerun-changed")


def test_ctl_done_commits_an_edit_to_a_unit_that_is_done_already(project, repository):
    unit = run(project, "echo the answer")
    Path(unit.checkout.cwd, "by-hand.txt").touch()

    project.ctl("done", "work:a")

    after = units(project)["work:a"]
    assert repository.changes(unit.checkout.branch) == ["by-hand.txt"]
    assert (after.checkout.changed_files, after.warning, project.results()) == (
        1,
        None,
        {"work:a": "the answer"},
    )


@pytest.mark.parametrize(
    "line",
    [
        "touch -d '1 minute ago' $(git rev-parse --git-path index.lock)",
        "touch $(git rev-parse --git-path $(git symbolic-ref HEAD).lock)",
        "rm .git",
        'rm -r "$(git rev-parse --git-dir)"',
        "git checkout -q --orphan new",
        "git branch -m renamed",
        "git bisect start; git switch -q --detach",
        "git config core.safecrlf true; git config core.autocrlf true",
        "git sparse-checkout set --no-cone /lib",
    ],
)
def test_finished_work_is_committed_whatever_state_its_worktree_is_in(project, repository, line):
    unit = run(project, f"{line}; echo work >work.txt")

    assert (repository.changes(unit.checkout.branch), unit.warning) == (["work.txt"], None)
    assert repository.git("branch", "--show-current") == "main"
    assert "Removed 1 worktree" in clean(project)


def test_a_branch_named_fansup_is_no_obstacle(project, repository):
    repository.git("branch", "fansup")

    unit = run(project, "touch work")

    assert (unit.checkout.branch.split("-")[0], repository.changes(unit.checkout.branch)) == (
        "fansup",
        ["work"],
    )


def test_a_permanent_refusal_is_not_retried_and_shows_the_reason_of_the_tool_behind_it(project, repository):
    project.write(".git/info/attributes", "*.bin filter=store\n")
    repository.git(
        "config", "filter.store.clean", "echo >>$TEST_PROJECT/tries.log; echo store: cannot lock >&2; false"
    )
    repository.git("config", "filter.store.required", "true")

    unit = run(project, "echo x >model.bin", code=1)

    assert "store: cannot lock" in unit.error
    assert "model.bin: clean filter 'store' failed" in unit.error
    assert len(project.lines("tries.log")) == 1


@pytest.mark.parametrize("folder", ["../trees", "trees"])
def test_worktrees_go_where_the_plan_says_and_stay_there_if_it_changes(project, repository, folder):
    before = repository.checkout()
    line = "echo x >>work.txt; test -e $TEST_PROJECT/go"
    unit = run(project, line, code=1, run=f"worktree_dir = {toml(folder)}")
    assert Path(unit.checkout.cwd).is_relative_to(os.path.normpath(project.path / folder))
    assert repository.checkout() == before

    project.shell(line, more=WORKTREE)
    project.touch("go")
    project.run("--retry-failed")

    assert repository.show(unit.checkout.branch, "work.txt") == "x\nx"
    assert "Removed 1 worktree" in clean(project)
    assert not Path(unit.checkout.cwd).exists()


SCHEMA = '[[phase]]\nname = "schema"\nshell = "true"\nworktree = true\n'
WORK = '[[phase]]\nname = "work"\nworktree = true\ncommand = ["cat"]\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phases", "said"),
    [
        (WORK + 'for_each = { glob = "lib/*" }', "lack what is not committed: lib/new.txt."),
        (WORK + 'for_each = [{ file = "notes.txt" }]', "lack your uncommitted changes to notes.txt."),
        (WORK + 'for_each = { glob = "l*/" }', "lack your uncommitted changes to lib."),
        (WORK + 'prompt = "Follow lib/new.txt."', "lack what is not committed: lib/new.txt."),
        (SCHEMA + WORK, "without the changes that schema makes"),
        (SCHEMA + WORK + 'for_each = { phase = "schema" }', 'set cwd = "{{ source.cwd }}"'),
        (SCHEMA + WORK + 'for_each = { phase = "schema" }\ncwd = "{{ source.cwd }}"', None),
        (SCHEMA + WORK + "needs = []", None),
        (WORK + 'for_each = ["lib/code.txt", "no such file"]', None),
    ],
)
@pytest.mark.usefixtures("repository")
def test_check_and_the_start_say_what_the_worktrees_will_lack(project, phases, said):
    project.write("lib/new.txt", "new")
    project.write("notes.txt", "edited")
    project.plan(phases)

    for output in project.fansup("check", "plan.toml").stdout, project.run():
        assert said in output if said else "Warning: " not in output


@pytest.mark.usefixtures("repository")
def test_check_says_which_packages_a_worktree_would_borrow(project):
    def check(more="", env=None, **tables):
        project.plan(WORK + more, **tables)
        return project.fansup("check", "plan.toml", env=env).stdout

    editable = {"url": project.path.as_uri(), "dir_info": {"editable": True}}
    project.write("venv/lib/python3/site-packages/app-1.dist-info/direct_url.json", json.dumps(editable))
    assert "editable install" in check(env={"VIRTUAL_ENV": f"{project.path}/venv"})
    (project.path / "node_modules").mkdir()
    assert "Node will find" in check()
    assert "Warning" not in check('setup = ["true"]') + check(run='worktree_dir = "../trees"')
