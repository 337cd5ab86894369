"""A laptop that sleeps, and one that is kept awake."""

import sys
import time

import pytest

from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, UsageLimit
from tests.project import UNTIL_GO, eventually
from tests.simulator.scripts import in_turn

# Asleep, the wall clock goes on and the monotonic one does not.
CLOCK = """
import os, time
wall = time.time
time.time = lambda: wall() + 8 * 3600 * os.path.exists("slept")
"""


def test_a_reset_that_passed_during_sleep_is_probed_on_waking_and_no_timeout_counts_it(project):
    project.write("clock/sitecustomize.py", CLOCK)
    project.env["PYTHONPATH"] = str(project.path / "clock")
    other = (
        f"[[phase]]\nname = 'other'\nneeds = []\ntimeout = '1h'\nidle_timeout = '1h'\nshell = '{UNTIL_GO}'"
    )
    with Provider(in_turn(UsageLimit(time.time() + 5 * 3600), Answer())) as provider:
        project.agents(provider, more=other)
        run = project.start()
        project.until(skipped=1, running=1)
        project.touch("slept")
        project.until(done=1, running=1)
        project.touch("go")
        assert run.wait() == 0
    assert "asleep" in project.fansup("report", "plan.toml").stdout


@pytest.mark.parametrize(("works", "said"), [(True, "from idle sleep"), (False, "keep_awake has no effect")])
def test_it_says_whether_the_machine_is_kept_awake_and_lets_go_even_when_killed(project, works, said):
    name = "caffeinate" if sys.platform == "darwin" else "systemd-inhibit"
    project.write(
        f"bin/{name}", "#!/bin/sh\n" + ("cat; touch released" if works else "exit 1"), executable=True
    )
    project.write("plan.toml", f"run.keep_awake = true\n[[phase]]\nname = 'work'\nshell = '{UNTIL_GO}'")
    run = project.start()
    run.says(said)
    run.kill()
    if works:
        eventually((project.path / "released").exists)
