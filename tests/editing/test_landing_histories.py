"""The merge queue in repositories that have a past, and beside a user who also runs git."""

import json

import pytest

from tests.editing.repository import GIT, Repository, units
from tests.editing.test_landing import BRANCH, IN_THE_QUEUE, LAND, OWN_FILE, subjects, with_agent
from tests.project import toml

pytestmark = pytest.mark.slow

AFTER_A = f"until git log --format=%s {BRANCH} | grep -qx work:a; do sleep 0.02; done"
B_HAS_BEGUN = '"$TEST_PROJECT/go-b"'
INIT = f"{GIT} submodule -q update --init"


def rivals(a, b, mend="true"):
    """Both start from one commit, and b finishes after a has landed."""
    return f"""
    case $FANSUP_ITEM-$FANSUP_ATTEMPT in
    a-1) until [ -e {B_HAS_BEGUN} ]; do sleep 0.02; done; {a};;
    b-1) touch {B_HAS_BEGUN}; {AFTER_A}; {b};;
    *) {mend};;
    esac
    echo Done.
    """


@pytest.mark.usefixtures("submodule")
@pytest.mark.parametrize("is_published", [True, False])
def test_a_unit_that_is_sent_back_keeps_a_submodule_that_another_has_moved(project, repository, is_published):
    publish = "git -C vendor push -q origin HEAD:refs/heads/new; " * is_published
    bump = f"{GIT} -C vendor commit -q --allow-empty -m new; {publish}echo a >>notes.txt"
    with_agent(
        project, rivals(bump, "echo b >>notes.txt", "echo both >notes.txt"), "ab", f"setup = {toml(INIT)}"
    )
    project.write("home/.gitconfig", '[protocol "file"]\nallow = always')

    project.run(env={"GIT_CONFIG_GLOBAL": str(project.path / "home/.gitconfig")})

    assert repository.git("diff", "--name-only", f"{BRANCH}~2", f"{BRANCH}~").split() == [
        "notes.txt",
        "vendor",
    ]
    assert repository.git("diff", "--name-only", f"{BRANCH}~", BRANCH) == "notes.txt"


@pytest.mark.usefixtures("submodule")
def test_a_check_finds_nothing_that_the_last_one_left_in_a_submodule(project, repository):
    check = f'[ -n "$(ls vendor)" ] && ! ls vendor/junk && if {IN_THE_QUEUE}; then touch vendor/junk; fi'
    project.shell(rivals("touch a", "touch b"), "ab", f"{LAND}setup = {toml(INIT)}\ncheck = {toml(check)}")

    project.run("--on-limit", "exit")

    assert subjects(repository) == ["work:a", "work:b"]


@pytest.mark.parametrize(
    ("a", "b", "mend"),
    [
        (r"printf '\0a' >notes.txt", r"printf '\0b' >notes.txt", "touch notes.txt"),
        ("echo a >>notes.txt", "rm notes.txt", "rm notes.txt"),
        ("echo a >x", "mkdir x; echo b >x/y", "mv x~* z"),
        ("echo a >>wide.txt", "echo b >>wide.txt", "echo both >wide.txt"),
    ],
    ids=["binary", "deleted", "file and folder", "wide markers"],
)
@pytest.mark.parametrize("is_mended", [True, False])
def test_a_conflict_without_the_usual_markers_needs_a_decision(project, a, b, mend, is_mended):
    files = {
        "notes.txt": "first\n",
        "wide.txt": "first\n",
        ".gitattributes": "wide.txt conflict-marker-size=32",
    }
    repository = Repository(project, files)
    with_agent(project, rivals(a, b, mend if is_mended else "touch wide.txt"), "ab", "land_retries = 1")

    project.run(code=0 if is_mended else 1)

    assert subjects(repository) == ["work:a", "work:b"][: 1 + is_mended]
    assert is_mended or "is not resolved in" in units(project)["work:b"].error


@pytest.mark.parametrize("drop", [f"git branch -D {BRANCH}", f"git branch -f {BRANCH} main"])
def test_landed_work_that_the_branch_has_lost_is_named(project, repository, drop):
    project.shell(rivals("touch a", f"touch b; {drop}"), "ab", LAND)
    lacks = f"{BRANCH} lacks the commits that work:a landed as"

    assert lacks in project.run()
    assert lacks in project.run()


def test_a_branch_that_was_merged_and_deleted_has_lost_nothing(project, repository):
    project.shell(OWN_FILE, "a", LAND)
    project.run()
    repository.git("merge", BRANCH)
    repository.git("branch", "-d", BRANCH)
    project.shell(OWN_FILE, "ab", LAND)

    assert "lacks" not in project.run()
    assert subjects(repository) == ["work:b"]


def test_landing_later_deletes_no_file_of_a_reviewer_and_names_work_that_left_the_plan(project, repository):
    line = "echo $FANSUP_ITEM >>notes.txt"
    project.shell(line, "abc", "worktree = true")
    project.run()
    mine = project.write(f"{units(project)['work:b'].checkout.cwd}/mine.md", "Keep this.")
    project.shell(line, "ab", LAND)

    assert "no longer names work:c, whose work has not landed" in project.run(code=1)
    assert "changes that its command did not make" in units(project)["work:b"].error
    assert mine.exists()


def test_a_file_whose_line_ends_were_never_normalised_stops_nothing(project):
    repository = Repository(project, {"one.txt": "a\r\n", "two.txt": "b\r\n"})
    project.write(".gitattributes", "*.txt text\n")
    repository.git("add", ".gitattributes")
    repository.git(*GIT.split()[1:], "commit", "-m", "Attributes")
    project.shell(f"{OWN_FILE}; echo changed >one.txt", "ab", f'{LAND}check = "test -e two.txt"')

    project.run()

    assert (len(subjects(repository)), repository.show(BRANCH, "one.txt")) == (2, "changed")


def test_a_setup_that_fails_only_in_the_queue_charges_nobody(project, repository):
    project.shell(OWN_FILE, "ab", f'{LAND}setup = "git symbolic-ref HEAD"\ncheck = "true"')

    assert "on its tip alone, setup exited 128" in project.run("--on-limit", "exit", code=75)
    assert [unit.attempts for unit in units(project).values()] == [1, 1]


def test_a_message_may_begin_with_a_hash(project, repository):
    repository.git("config", "commit.cleanup", "strip")
    project.shell(OWN_FILE, "a", f'{LAND}commit_message = "#12 Mend it"')
    project.run()

    assert subjects(repository) == ["#12 Mend it"]


def test_a_dependent_has_its_own_base_too(project, repository):
    repository.git("switch", "-c", "release")
    project.write("release.txt", "")
    repository.commit()
    repository.git("switch", "main")
    tasks = [{"id": "a", "base": "main"}, {"id": "b", "base": "release", "after": ["a"]}]
    project.write("tasks.log", json.dumps(tasks))
    each = 'for_each = { file = "tasks.log", format = "json", after = "after" }'
    keys = 'command = ["touch", "{{ item.id }}"]\nworktree = true\nbase = "{{ item.base }}"'
    project.plan(f'[[phase]]\nname = "work"\n{each}\n{keys}')
    project.run()

    assert repository.changes(units(project)["work:b"].checkout.branch) == ["a", "b", "release.txt"]


@pytest.mark.parametrize(
    ("land", "words", "code"),
    [
        ("master", "is checked out in", 2),
        ("refs/heads/main", "cannot be the name of a branch", 2),
        ("@", "cannot be the name of a branch", 2),
        ("origin/shared", "is a remote's branch", 2),
        ("v1", "is a tag", 2),
        ("other/x", "cannot have other/x beside other", 2),
        ("shared", "`git branch shared origin/shared`", 0),
    ],
)
def test_a_name_that_would_not_do_what_it_seems_to(project, repository, land, words, code):
    repository.git("symbolic-ref", "refs/heads/master", "refs/heads/main")
    repository.git("update-ref", "refs/remotes/origin/shared", "HEAD")
    repository.git("tag", "v1")
    other = '[[phase]]\nname = "other"\nshell = "true"\nworktree = true\nland = "other"'
    project.shell("true", more=f'worktree = true\nland = "{land}"\n{other}')

    done = project.fansup("check", "plan.toml", code=code)

    assert words in done.stdout + done.stderr


@pytest.mark.usefixtures("submodule")
def test_a_file_in_a_submodule_is_not_said_to_be_uncommitted(project):
    name = next(file.name for file in (project.path / "vendor").iterdir() if file.name != ".git")
    project.shell("true", more=f'worktree = true\ncheck = ["cat", "vendor/{name}"]')

    assert "will lack" not in project.fansup("check", "plan.toml").stdout
