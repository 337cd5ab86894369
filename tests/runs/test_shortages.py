"""A machine that runs out of something, and children that print too much or the wrong thing."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.project import FANSUP, eventually

LIMIT = "You've hit your weekly limit · resets 3pm (UTC)"


def test_200_agents_run_at_once_with_few_open_files(project):
    os.mkfifo(project.path / "gate")
    project.shell("exec 3< gate; echo >> waiting; cat <&3", map(str, range(200)), run="concurrency = 200")
    gate = os.open(project.path / "gate", os.O_RDWR)
    run = project.start(prefix=["sh", "-c", 'ulimit -n 256; exec "$@"', "sh"])
    eventually(lambda: len(project.lines("waiting")) == 200)
    os.close(gate)
    assert run.wait() == 0


def test_a_full_disk_pauses_the_run_and_fails_no_unit(project):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    # The first unit fills the disk. The wrapper frees it again when the test says so.
    line = "[ -e ran ] || cat /dev/zero > .fansup/filler; echo $FANSUP_ITEM >> ran; echo ok"
    project.shell(line, "abc", run="concurrency = 1")
    (project.path / ".fansup").mkdir()
    free = "(until [ -e free ]; do sleep 0.02; done; rm .fansup/filler) &"
    script = (
        f'mount -t tmpfs -o size=8m none .fansup || exit; {free} "$@" && {FANSUP} results plan.toml --json'
    )
    run = project.start(prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    run.says("Nothing starts while the disk is full")
    eventually(lambda: project.lines("ran") == ["a"])
    project.touch("free")
    assert run.wait() == 0
    assert [row["result"] for row in run.events()] == ["ok"] * 3


def test_a_state_folder_that_cannot_take_output_pauses_the_run(project):
    project.shell("true", "ab")
    project.run("--first", "1", code=75)
    obstacle = project.folder.step("work:b", 1)
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    run = project.start()
    run.says("the state folder cannot be written")
    obstacle.unlink()
    assert run.wait() == 0


def test_a_local_quota_is_not_the_accounts(project):
    project.shell("echo 'cp: error writing x: Disk quota exceeded' >&2; exit 1")
    project.run(code=1)
    assert not project.status()["limits"]


HOSTILE = """
import json, os, sys, time
out = sys.stdout.buffer
block = {{"type": "tool_result", "content": "x" * 20_000_000}}
out.write(json.dumps({{"type": "user", "message": {{"content": [block]}}}}).encode() + b"\\n")
out.write(bytes(range(256)) * 4000 + b"\\n")
last = {last!r}.encode()
cut = last.index("·".encode()) + 1
out.write(last[:cut])
out.flush()
time.sleep(0.25)
out.write(last[cut:])
sys.exit(1)
"""


@pytest.mark.parametrize("kind", ["agent", "command"])
def test_a_limit_is_read_after_a_huge_line_binary_data_and_a_split_character(project, kind):
    result = {
        "type": "result",
        "subtype": "success",
        "is_error": True,
        "api_error_status": 429,
        "result": LIMIT,
    }
    last = json.dumps(result, ensure_ascii=False) if kind == "agent" else LIMIT
    project.write("hostile.py", HOSTILE.format(last=last))
    key = 'agent = "claude"\nprompt = "Hi"\nprogram' if kind == "agent" else "command"
    project.plan(f'[[phase]]\nname = "work"\n{key} = ["{sys.executable}", "hostile.py"]')
    project.run("--on-limit", "exit", code=75)
    assert [limit["message"] for limit in project.status()["limits"]] == [LIMIT]


def test_escape_sequences_stay_text(project):
    project.shell('printf "\\033]0;title\\007\\033[2J%s" "$FANSUP_ITEM" >&2; exit 1', ["[red]\x1b[31m\x9b"])
    outputs = (
        project.run(code=1),
        *(project.fansup(verb, "plan.toml").stdout for verb in ("status", "report", "check")),
    )
    for output in outputs:
        assert "[red]" in output
        assert not {"\x1b", "\x07", "\x9b"} & set(output)
