"""Failures in words that fansup does not know, and the controls that settle whose fault they are."""

import itertools
import json
import signal

import pytest

from fansup.engine.lifecycle.health_checks import PROMPT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Raw, Shell
from tests.project import UNTIL_GO, eventually, of_type, toml

NUMBERS = [str(n) for n in range(30)]
QUICKLY = "base = 0.02\nmax = 0.1"
# Each call of the probe is noted, and the third one to fail ends the outage.
PROBE = """echo "$FANSUP_UNIT $PWD" >>probes; [ ! -e down ] && exit
[ $(wc -l <probes) -lt 3 ] || rm down; exit 1"""


def unknown_error(words):
    body = {"type": "error", "error": {"type": "flux_error", "message": words}}
    return Raw(422, [json.dumps(body).encode()], [("content-type", "application/json")])


def is_control(request):
    return PROMPT in request.user_text


def outage(words, after=10, controls=3):
    """Serves `after` requests, and then nobody until that many controls have failed."""
    arrivals, failed = itertools.count(), []

    def script(request):
        number = next(arrivals)
        if number < after or len(failed) >= controls:
            return Answer("Fine.")
        if is_control(request):
            failed.append(request)
        return unknown_error(words(number))

    return script


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "after"),
    [
        pytest.param(lambda n: "The flux is inverted", 10, id="the same words"),
        pytest.param(lambda n: f"Flux {n:04X}:25E807:1F2A3B is inverted", 10, id="with an id"),
        pytest.param(lambda n: ["No flux", "Coils are cold", "Ask Biff"][n % 3], 10, id="three messages"),
        pytest.param(lambda n: "The flux is inverted", 29, id="the last unit"),
    ],
)
def test_agents_ride_out_an_outage_in_unknown_words(project, words, after):
    with Provider(outage(words, after)) as provider:
        project.agents(provider, NUMBERS, retry=QUICKLY)
        events = project.events()

    assert list(project.results().values()) == ["Fine."] * 30
    assert [event["explained"] for event in of_type(events, "outage_began")] == [False]
    assert len(of_type(events, "outage_ended")) == 1
    assert of_type(events, "control_ended")[0]["finding"] == "outage"


def test_a_conversation_that_an_outage_cut_off_is_continued(project):
    down = outage(lambda n: "The flux is inverted", after=0)

    def script(request):
        return down(request) if request.tool_results or is_control(request) else Shell("true")

    with Provider(script) as provider:
        project.agents(provider, retry=QUICKLY)
        events = project.events()

    assert [event["continued"] for event in of_type(events, "attempt_started")] == [False, True]
    assert project.units()["work:a"]["tool_calls"] == 1


@pytest.mark.slow
def test_an_unexplained_outage_is_told_once_with_a_rule_that_explains_it(project):
    def run(rule=""):
        with Provider(outage(lambda n: f"Biff's flux (no. {n}) is inverted")) as provider:
            more = f"[notify]\ncommand = 'cat >>told.$FANSUP_EVENT'\n{rule}"
            project.agents(provider, NUMBERS, more, retry=QUICKLY)
            return project.events("--fresh")

    run()
    told = "\n".join(project.lines("told.outage_began"))
    assert told.count("[[rule]]") == 1
    assert "Biff's flux" in told

    events = run(told[told.index("[[rule]]") :])
    assert {event["outcome"] for event in of_type(events, "attempt_ended")} == {"done", "transient"}
    assert "\n".join(project.lines("told.outage_began")) == told


def test_a_control_has_the_units_model_and_variables_and_nothing_else_of_it(project):
    def script(request):
        return Answer() if is_control(request) else unknown_error("That is no work for me")

    with Provider(script) as provider:
        more = 'model = "opus"\npermissions = "all"\nargs = ["--unit-only"]\nenv = { SHADE = "blue" }\n'
        more += "[hooks]\nbefore_launch = 'echo $FANSUP_UNIT >>guarded'"
        project.agents(provider, more=more)
        spy = f'echo "$FANSUP_UNIT|$SHADE|$(ls -A | wc -l)|$*" >>{project.path}/launches; exec "$@"'
        plan = (project.path / "plan.toml").read_text()
        project.write("plan.toml", plan.replace("program = [", f'program = ["sh", "-c", {toml(spy)}, "-", '))
        log = project.run(code=1)

    launches = [line.split("|") for line in project.lines("launches")]
    assert [unit for unit, *_ in launches] == project.lines("guarded") == ["work:a", "#control"] * 3
    _, shade, files, arguments = launches[1]
    assert (shade, files.strip()) == ("blue", "0")
    assert "opus" in arguments
    assert "--unit-only" not in arguments
    assert "bypass" in launches[0][3] or "skip-permissions" in launches[0][3]
    assert "bypass" not in arguments
    assert "skip-permissions" not in arguments
    assert "Checking whose fault it is that work:a failed" in log
    assert "The fault lies with work:a." in log
    assert "That is no work for me" in project.units()["work:a"]["error"]
    report = json.loads(project.fansup("report", "plan.toml", "--json").stdout)
    assert report["controls"]["launches"] == 3
    assert project.status()["cost_usd"] == pytest.approx(report["controls"]["cost_usd"])
    assert report["controls"]["cost_usd"] > 0


@pytest.mark.slow
def test_forty_true_failures_at_the_end_of_a_run_exit_1(project):
    def script(request):
        return Answer() if is_control(request) or int(request.user_text) < 20 else unknown_error("Bad file")

    with Provider(script) as provider:
        project.agents(provider, map(str, range(60)), retry="")
        events = project.events(code=1)

    assert (events[-1]["counts"]["done"], events[-1]["counts"]["failed"]) == (20, 40)
    assert not of_type(events, "tripped") + of_type(events, "outage_began")


def test_a_pool_that_has_never_worked_stops_with_the_evidence(project):
    with Provider(lambda request: unknown_error("No such flux as 'sonet'")) as provider:
        project.agents(provider, NUMBERS)
        log = project.run(code=75)

    assert "nothing has worked yet" in log
    assert "No such flux as 'sonet'" in project.status()["limits"][0]["message"]
    assert set(project.states().values()) == {"skipped"}


def test_commands_with_a_probe_ride_out_an_outage(project):
    line = """[ $FANSUP_ITEM != 10 ] || { mkdir once 2>/dev/null && touch down; }
    [ ! -e down ] || { echo "flux $$ is inverted" >&2; exit 1; }"""
    project.shell(line, NUMBERS, f"probe = {toml(PROBE)}", retry=QUICKLY)
    events = project.events()

    assert events[-1]["counts"]["done"] == 30
    assert len(of_type(events, "outage_began")) == 1
    assert set(project.lines("probes")) == {f"#control {project.path}"}


@pytest.mark.parametrize("probe", ["", 'probe = ["true"]'])
def test_a_command_that_fails_by_itself_runs_once(project, probe):
    project.shell("echo $FANSUP_ITEM >>ran; [ $FANSUP_ITEM != b ]", "abc", probe)
    project.run(code=1)

    assert sorted(project.lines("ran")) == ["a", "b", "c"]
    assert project.states() == {"work:a": "done", "work:b": "failed", "work:c": "done"}


def test_a_streak_of_commands_names_the_probe_and_adding_one_changes_no_unit(project):
    line = '[ $FANSUP_ITEM -lt 3 -o -e up ] || { echo "The flux is inverted" >&2; exit 1; }'
    project.shell(line, NUMBERS, run="concurrency = 1")
    assert "give the phase a `probe`" in project.run(code=75)

    project.touch("up")
    project.shell(line, NUMBERS, 'probe = "test -e up"')
    assert project.events()[0]["changed"] == 0


def test_another_services_refusal_fails_its_unit_alone(project):
    refusal = "Error: No API key found in request, statusCode: 401"
    project.shell(
        f"[ $FANSUP_ITEM != 5 ] || {{ echo '{refusal}' >&2; exit 1; }}", NUMBERS, run="concurrency = 2"
    )
    project.run(code=1)

    assert [id for id, state in project.states().items() if state != "done"] == ["work:5"]


def in_doubt(project):
    """A run whose unit `b` has failed, and whose probe answers once the test calls `touch("go")`."""
    line = "echo $FANSUP_ITEM >>ran; [ $FANSUP_ITEM = a ]"
    project.shell(line, "ab", f"probe = {toml(f'echo $$ >>probes; {UNTIL_GO}')}", run="concurrency = 1")
    run = project.start()
    eventually(lambda: project.lines("probes"))
    return run


def test_status_says_that_a_failure_is_being_checked_and_then_what_was_found(project):
    run = in_doubt(project)
    eventually(lambda: "Checking whether command is at fault" in project.fansup("status", "plan.toml").stdout)
    assert project.status()["troubles"][0]["in_doubt"] == 1

    project.touch("go")
    assert run.wait() == 1
    assert "A control succeeded" in project.fansup("status", "plan.toml").stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_failure_stays_in_doubt_across_the_end_of_its_supervisor(project, number):
    run = in_doubt(project)
    run.signal(number)
    run.wait()
    assert project.states()["work:b"] != "failed"
    assert bool(project.processes()) == (number == signal.SIGKILL)

    project.touch("go")
    project.run(code=1)
    assert project.lines("ran") == ["a", "b"]
    assert project.states()["work:b"] == "failed"


def test_stop_ends_a_control_that_outlived_its_supervisor(project):
    in_doubt(project).kill()
    project.fansup("stop", "plan.toml")
    eventually(lambda: not project.processes())


def test_an_agent_takes_no_probe(project):
    project.plan('[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Go."\nprobe = "true"')
    error = project.fansup("check", "plan.toml", code=2).stderr
    assert "plan.toml:" in error
    assert "probe" in error


def test_a_probe_that_cannot_be_run_makes_no_outage(project):
    project.shell("[ $FANSUP_ITEM -lt 4 ]", map(str, range(6)), 'probe = "curlx -f x"', run="concurrency = 1")

    output = project.run(code=1)

    assert "A control could not be run: the probe exited 127" in output
    assert "Outage" not in output
