"""Several supervisors on one account, and the store that they share, with real processes."""

import json
import shlex
import sqlite3
import sys
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from fansup.journal.accounts import store_path
from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Raw, Usage, UsageLimit
from tests.gateway.test_command import ASK
from tests.project import UNTIL_GO, Project, eventually, of_type
from tests.simulator.scripts import in_turn

POOL = 'pool = "vendor"'
ALONE = "This run goes on alone"
# The account is spent until the time in the file `spent`. Afterwards a unit waits for the file `go`.
SPENDS = f"""
echo started >> launches
if [ $(date +%s) -lt $(cat ../spent) ]; then echo "Claude AI usage limit reached|$(cat ../spent)"; exit 1; fi
{UNTIL_GO}
"""


@pytest.fixture
def neighbour(project):
    """Makes further projects of the same user."""
    made = []

    def make():
        made.append(other := Project(project.path.with_name(f"other-{len(made)}")))
        return other

    yield make
    for other in made:
        other.close()


def listed(project, what):
    return json.loads(project.fansup(what, "--json").stdout)[what.replace("ls", "runs")]


def test_a_limit_holds_a_live_run_and_a_later_one(project, neighbour):
    live, later = neighbour(), neighbour()
    project.write("../spent", str(int(time.time()) + 9000))
    live.shell(UNTIL_GO, "abc", POOL, run="concurrency = 1")
    running = live.start("--json", "--on-limit", "exit")
    live.until(running=1)
    for one in project, later:
        one.shell(SPENDS, "abc", POOL, run="concurrency = 1")

    project.run("--on-limit", "exit", code=75)

    live.until(running=1, skipped=2)
    assert "Another run on this account met it" in later.run("--on-limit", "exit", code=75)
    assert later.lines("launches") == ["started"], "a command may use another key, so it probes once"
    (account,) = listed(project, "accounts")
    assert account["limits"][0]["resets_at"] == project.status()["limits"][0]["resets_at"]
    assert [run["plan"] for run in account["runs"]] == [str(live.path / "plan.toml")]
    assert "vendor: limited, 1 live run" in project.fansup("accounts").stdout
    live.touch("go")
    assert running.wait() == 75


@pytest.mark.parametrize(
    ("change", "is_shared"),
    [
        ({}, True),
        ({"ANTHROPIC_API_KEY": "another"}, False),
        ({"CLAUDE_CONFIG_DIR": "elsewhere"}, False),
        ({"XDG_CONFIG_HOME": "unshared"}, False),
    ],
)
def test_the_environment_tells_accounts_apart(project, neighbour, change, is_shared):
    other = neighbour()
    other.write("unshared/fansup/config.toml", "[limits]\nshared = false")
    change = {name: str(other.path / value) for name, value in change.items()}
    with Provider(in_turn(UsageLimit(time.time() + 9000))) as provider:
        for one in project, other:
            one.write("bin/claude", f'#!/bin/sh\nexec {shlex.join(AGENT)} "$@"', executable=True)
            one.agents(provider, program=["claude"])
            one.env |= {"ANTHROPIC_API_KEY": "first", "CLAUDE_CONFIG_DIR": project.env["HOME"]}
        project.run("--on-limit", "exit", code=75)
        other.run("--on-limit", "exit", code=75, env=change)

    assert len(provider.requests) == (1 if is_shared else 2)


def test_commands_that_share_a_pool_but_not_a_key_do_not_wait_for_each_other(project, neighbour):
    other = neighbour()
    project.write("../spent", str(int(time.time()) + 3 * 86400))
    project.shell(SPENDS, more=POOL)
    other.shell("true", "abc", POOL)
    project.run(code=75)

    assert "is another account than the one at that limit" in other.run()
    assert listed(project, "accounts")[0]["limits"]


def test_commands_without_a_pool_share_nothing(project, neighbour):
    other = neighbour()
    project.write("../spent", str(int(time.time()) + 9000))
    for one in project, other:
        one.shell(SPENDS)
        one.run("--on-limit", "exit", code=75)

    assert (other.lines("launches"), listed(project, "accounts")) == (["started"], [])


def test_when_the_run_with_the_probe_is_killed_another_probes(project, neighbour):
    other = neighbour()
    project.write("../spent", str(int(time.time()) + 9000))
    for one in project, other:
        one.shell(SPENDS, "ab", POOL, run="concurrency = 1")
    first = project.start()
    first.says("It lifts at")
    second = other.start("--json")
    second.says("still holds")
    other.until(skipped=2)
    project.write("../spent", "0")
    project.ctl("resume")
    project.until(running=1)
    other.ctl("resume")
    eventually(lambda: "another run is probing" in other.status()["why"])
    assert other.lines("launches") == ["started"]

    first.kill()
    other.touch("go")

    assert second.wait() == 0
    assert [event["probe"] for event in of_type(second.events(), "attempt_started")] == [True, True, False]


@pytest.mark.slow
def test_twenty_supervisors_keep_one_stagger(project, neighbour):
    projects = [neighbour() for _ in range(20)]
    for one in projects:
        one.shell("true", "abc", POOL, run="stagger = 0.2\njitter = 0")
    runs = [one.start(wait=False) for one in projects]

    assert [run.wait() for run in runs] == [0] * 20
    assert not any(ALONE in run.output for run in runs)
    starts = sorted(unit.times.started_at for one in projects for unit in one.stored().units)
    assert min(later - earlier for earlier, later in pairwise(starts)) > 0.19
    assert [run["counts"]["done"] for run in listed(project, "ls")] == [3] * 20


def damage(path):
    path.write_bytes(b"not a database" * 500)


def damage_an_account(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE accounts SET state = x'c1'")


def upgrade(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def lock(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("BEGIN EXCLUSIVE")
    return db


def make_read_only(path):
    """Root may write any file, but SQLite will not write one whose header names a later write version."""
    content = bytearray(path.read_bytes())
    content[18] = 9
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (damage, "It is safe to delete"),
        (damage_an_account, "It is safe to delete"),
        (upgrade, "a newer fansup wrote it"),
        (lock, "locked"),
        (make_read_only, "readonly"),
    ],
)
def test_a_store_that_cannot_be_used_is_warned_of_once_and_left_alone(project, spoil, cause):
    project.shell("true", "abcdef", POOL)
    project.run("--first", "1", code=75)
    path = store_path(project.env)
    holder = spoil(path)

    notices = [event["message"] for event in of_type(project.events(), "notice")]

    assert [cause in notice for notice in notices if ALONE in notice] == [True]
    if holder:
        holder.close()
    elif spoil is not make_read_only:
        assert cause in project.fansup("accounts", code=2).stderr


@pytest.mark.parametrize(
    "spoil", [Path.unlink, lambda file: file.write_bytes(b"")], ids=["deleted", "emptied"]
)
def test_a_live_run_outlives_the_files_of_its_store(project, spoil):
    project.shell(UNTIL_GO, "abc", POOL, run="concurrency = 1")
    running = project.start()
    project.until(running=1)

    for file in store_path(project.env).parent.iterdir():
        spoil(file)

    if spoil is Path.unlink:
        eventually(lambda: [len(account["runs"]) for account in listed(project, "accounts")] == [1])
        assert [run["live"] for run in listed(project, "ls")] == [True]
    else:
        running.says(ALONE)
    project.touch("go")
    assert running.wait() == 0


def test_the_store_holds_no_key_and_no_prompt(project):
    key = "sk-made-up-0123"
    body = {"type": "error", "error": {"type": "authentication_error", "message": f"invalid x-api-key {key}"}}
    with Provider(in_turn(Answer(), Raw(401, [json.dumps(body).encode()]))) as provider:
        project.agents(provider, ["private words", "more private words"], run="concurrency = 1")
        project.run(code=75, env={"ANTHROPIC_API_KEY": key, "XDG_STATE_HOME": str(project.path / "state")})

    stored = b"".join(file.read_bytes() for file in (project.path / "state/fansup").iterdir())
    assert b"claude" in stored
    assert not any(secret in stored for secret in (key.encode(), b"private"))


def test_the_gateway_tells_the_account_its_gauge_and_its_limit(project):
    reset = time.time() + 9000
    with Provider(in_turn(Answer(usage=Usage(0.5, reset)), UsageLimit(reset))) as provider:
        project.write("bin/claude", f'#!/bin/sh\nexec {shlex.join(AGENT)} "$@"', executable=True)
        project.agents(provider, program=["claude"])
        project.env["ANTHROPIC_API_KEY"] = "made-up"
        project.fansup("gateway", "--", sys.executable, "-c", ASK, "1")
        assert listed(project, "accounts")[0]["usage"][0]["used"] == 0.5
        project.fansup("gateway", "--", sys.executable, "-c", ASK, "1", code=None)

        project.run("--on-limit", "exit", code=75)

    assert len(provider.requests) == 2


def test_ls_puts_live_runs_first_and_forgets_deleted_ones(project, neighbour):
    assert "no runs" in project.fansup("ls").stdout
    ended, deleted = neighbour(), neighbour()
    project.shell(UNTIL_GO)
    project.start()
    project.until(running=1)
    for one in ended, deleted:
        one.shell("true")
        one.run()
    deleted.folder.path.rename(deleted.path / "moved")

    runs = listed(project, "ls")

    assert [(run["plan"], run["live"], run["counts"]["done"]) for run in runs] == [
        (str(project.path / "plan.toml"), True, 0),
        (str(ended.path / "plan.toml"), False, 1),
    ]
    assert runs[0]["state_dir"] == str(project.folder.path)
