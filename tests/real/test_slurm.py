"""Plans that run through `srun`, on a real cluster of two nodes."""

import tempfile
import time
from pathlib import Path

import pytest

from fansup.process.reaper import MARK
from fansup.simulator.replies import Answer, Shell, UsageLimit
from tests.project import UNTIL_GO, eventually, of_type, toml
from tests.real import clis
from tests.real.cluster import CPUS, NODES, running
from tests.simulator.vendors import Provider

SRUN = ["srun", "-N1", "-n1"]
# The nodes are on this machine, where fansup would find a task by its mark and end it without Slurm.
# With the mark gone, `srun` is all that it can reach, as on a cluster.
REMOTE = ["env", "-u", MARK, *SRUN]
WAITS = f"echo $SLURM_JOB_ID >>job-$FANSUP_ITEM; {UNTIL_GO}; echo $FANSUP_ITEM on $SLURMD_NODENAME"


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder, running(Path(folder)) as cluster:
        yield cluster


@pytest.fixture
def cluster(slurm, project):
    eventually(slurm.is_idle, "an idle cluster")
    project.env |= slurm.env
    return slurm


def launcher(argv=REMOTE):
    return f"launcher = {toml(argv)}\n"


def job_of(project, item):
    return eventually(lambda: project.lines(f"job-{item}"), f"the job of {item}")[-1]


def assert_nothing_is_left(project, cluster):
    eventually(lambda: not cluster.jobs(), "an empty queue", seconds=20)
    eventually(lambda: not project.processes(), "the tasks to be gone", seconds=20)


def test_claude_runs_over_both_nodes_through_a_trip_and_a_resume(project, cluster):
    items = ["a", "b", "c", "d", "e"]
    begun, resets_at = set(), []

    def script(request):
        item = request.user_text.partition("Item ")[2][0]
        if not request.tool_results and not (resets_at and request.time < resets_at[0]):
            begun.add(item)
            eventually(lambda: len(begun) > CPUS, "more agents than one node holds")
            return Shell("printenv SLURMD_NODENAME")
        resets_at.append(int(time.time()) + 4)
        if request.time < resets_at[0]:
            return UsageLimit(resets_at[0])
        assert "end of the prompt" in request.user_text
        return Answer(f"{request.tool_results[0].strip()} {'long answer ' * 3000}")

    project.write("prompt.md", f"Item {{{{ item }}}}. {'long prompt ' * 8000} end of the prompt")
    project.plan(
        f"""
        [[phase]]
        name = "work"
        agent = "claude"
        args = ["--allowedTools", "Bash"]
        for_each = {toml(items)}
        prompt_file = "prompt.md"
        {launcher()}
        """,
        run=f"concurrency = {CPUS + 1}\nadaptive = false",
        limits="reset_margin = 0\nprobe_every = 2",
    )
    with Provider(script) as provider:
        project.env |= clis.environment("claude", provider.url, project.path, subscription=True)
        events = project.events()

    assert len(of_type(events, "tripped")) == len(of_type(events, "resumed")) == 1
    assert of_type(events, "tripped")[0]["skipped"] == 2
    assert sum(start["continued"] for start in of_type(events, "attempt_started")) >= CPUS + 1
    results = project.results()
    assert {result.split()[0] for result in results.values()} == set(NODES)
    assert [result.count("long answer") for result in results.values()] == [3000] * len(items)
    assert_nothing_is_left(project, cluster)


def test_a_command_trips_the_breaker_although_srun_has_the_last_word(project, cluster):
    line = """[ $FANSUP_ATTEMPT = 1 ] || exit 0; echo "You've hit your usage limit." >&2; sleep 0.2; exit 1"""
    project.shell(line, more=launcher(), limits="probe_every = 0.1")

    assert [end["outcome"] for end in of_type(project.events(), "attempt_ended")] == ["quota", "done"]


@pytest.mark.parametrize("argv", [REMOTE, SRUN], ids=["on other machines", "on this machine"])
def test_a_cancel_and_a_stop_leave_no_job_behind_whether_it_runs_or_waits(project, cluster, argv):
    room = CPUS * len(NODES)
    items = [str(number) for number in range(room + 2)]
    project.shell(f"trap '' TERM; {WAITS}", items, launcher(argv), run="adaptive = false")
    run = project.start()
    eventually(
        lambda: sorted(cluster.jobs().values()) == ["PENDING"] * 2 + ["RUNNING"] * room, "a full queue"
    )
    eventually(lambda: len(list(project.path.glob("job-*"))) == room, "the tasks")
    at_work = [item for item in items if project.lines(f"job-{item}")]
    waiting = next(item for item in items if item not in at_work)

    project.ctl("cancel", f"work:{waiting}")
    eventually(lambda: len(cluster.jobs()) == room + 1, "a waiting job to go", seconds=20)
    project.ctl("cancel", f"work:{at_work[0]}")
    eventually(lambda: job_of(project, at_work[0]) not in cluster.jobs(), "a running job to go", seconds=20)
    project.until(cancelled=2, running=room)
    assert job_of(project, at_work[1]) in cluster.jobs()

    project.fansup("stop", "plan.toml")
    assert run.wait() == 75
    project.until(cancelled=2, interrupted=room)
    assert_nothing_is_left(project, cluster)
    assert not project.lines(f"job-{waiting}")


def test_a_timeout_ends_the_job(project, cluster):
    project.shell(WAITS, more=launcher() + "timeout = 3")

    assert "timed out after 3s" in project.run(code=1)
    assert job_of(project, "a")
    assert_nothing_is_left(project, cluster)


def test_jobs_outlive_a_killed_supervisor_and_are_adopted_or_stopped(project, cluster):
    project.shell(WAITS, ["a", "b"], launcher(), run="adaptive = false")
    first = project.start()
    jobs = {job_of(project, "a"), job_of(project, "b")}
    first.kill()

    second = project.start()
    second.says("2 adopted")
    assert cluster.jobs().keys() == jobs
    project.touch("go-a")
    project.until(done=1)
    second.kill()
    project.fansup("stop", "plan.toml")

    assert_nothing_is_left(project, cluster)
    assert project.states() == {"work:a": "done", "work:b": "interrupted"}
    assert project.results()["work:a"].startswith("a on n")
    assert len(project.lines("job-a")) == 1


def test_a_unit_whose_node_fails_runs_again_and_one_that_scancel_ends_is_not_done(project, cluster):
    project.shell(f"trap 'exit 0' TERM; {WAITS}", ["a", "b"], launcher([*REMOTE, "--exclusive"]))
    run = project.start()
    cluster.ask("scancel", job_of(project, "b"))
    project.until(failed=1)
    (node,) = cluster.ask("squeue", "--noheader", "--format=%N", f"--jobs={job_of(project, 'a')}")

    cluster.ask("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    eventually(lambda: len(project.lines("job-a")) == 2, "a second job")
    cluster.ask("scontrol", "update", f"nodename={node}", "state=resume")
    project.touch("go")

    assert run.wait() == 1
    assert project.results() == {"work:a": f"a on {next(other for other in NODES if other != node)}"}
    assert "CANCELLED" in project.units()["work:b"]["error"]
