"""`run.gateway = true`. tests/gateway has the proxy's own rules."""

import socket
import sys
import threading
import time
from collections import Counter

import pytest

from fansup.journal.database import Journal
from fansup.simulator.provider import Provider
from fansup.simulator.replies import (
    Answer,
    Overloaded,
    Throttled,
    ToolCall,
    Tools,
    Unauthorised,
    Usage,
    UsageLimit,
)
from fansup.simulator.scripts import in_turn
from tests.project import eventually, of_type, toml

ON = "gateway = true"
READ = Tools([ToolCall("Read", {"file_path": "a"})])
CLIENT = """
import json, os, sys, time, urllib.request

def ask():
    body = json.dumps({"model": "claude-sonnet", "messages": [{"role": "user", "content": "Hello"}]})
    headers = {"x-api-key": os.environ["KEY"], "content-type": "application/json"}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, body.encode(), headers)
    return json.load(urllib.request.urlopen(request))["content"][0]["text"]

try:
    for gate in sys.argv[1:]:
        ask()
        open("answered", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.02)
    print(ask())
except urllib.error.HTTPError:
    sys.exit("it did not work")
"""


def script_plan(project, provider, *gates, items=("a",), run=ON):
    """A program of the user's own, which does not retry and does not say what went wrong."""
    project.write("client.py", CLIENT)
    project.env |= {"ANTHROPIC_BASE_URL": provider.url, "KEY": "made-up-secret"}
    command = toml([sys.executable, "client.py", *gates])
    project.plan(f'[[phase]]\nname = "work"\ncommand = {command}\nfor_each = {toml(items)}', run=run)


def test_refused_requests_cost_no_attempt_and_show_in_the_report(project):
    seen = Counter()

    def script(request):
        seen[request.user_text] += 1
        return Overloaded() if seen[request.user_text] <= 2 else Answer(request.user_text)

    with Provider(script) as provider:
        project.agents(provider, "abc", run=ON)
        project.run()

    assert project.results() == {"work:a": "a", "work:b": "b", "work:c": "c"}
    with Journal.read(project.folder) as journal:
        assert len(journal.attempts()) == 3
        refusals = Counter(moment.unit for moment in journal.timeline() if moment.kind == "overloaded")
    assert refusals == {"work:a": 2, "work:b": 2, "work:c": 2}


def test_a_throttle_holds_the_pool_and_is_no_silence(project):
    with Provider(in_turn(Throttled(3), Answer())) as provider:
        project.agents(provider, "ab", "idle_timeout = 2", run=f"{ON}\nstagger = 1.5")
        run = project.start()
        eventually(lambda: project.stored().units[0].activity == "1 request waiting in the gateway")
        assert run.wait() == 0

    assert [unit["attempts"] for unit in project.units().values()] == [1, 1]
    first, *later = (request.time for request in provider.requests)
    assert min(later) >= first + 3


@pytest.mark.parametrize(
    ("reply", "kind"), [(UsageLimit(time.time() + 9000), "quota"), (Unauthorised(), "auth")]
)
def test_a_refusal_that_the_program_hides_still_trips_once(project, reply, kind):
    with Provider(in_turn(reply)) as provider:
        script_plan(project, provider, items=("a", "b", "c"), run=f"{ON}\nconcurrency = 1")
        events = project.events("--on-limit", "exit", code=75)

    assert [event["limit"]["kind"] for event in of_type(events, "tripped")] == [kind]
    assert set(project.states().values()) == {"skipped"}
    assert len(provider.requests) == 1


def test_headers_feed_the_reserve_and_no_credential_is_kept(project):
    with Provider(in_turn(Answer(usage=Usage(0.9, time.time() + 9000)))) as provider:
        script_plan(project, provider, items=("a", "b"), run=f"{ON}\nconcurrency = 1")
        plan = project.path / "plan.toml"
        plan.write_text(plan.read_text().replace("[limits]", "[limits]\nreserve = 0.15"))
        output = project.run("--on-limit", "exit", code=75)

    assert project.states() == {"work:a": "done", "work:b": "skipped"}
    assert provider.requests[0].headers["x-api-key"] == "made-up-secret"
    kept = b"".join(file.read_bytes() for file in project.folder.path.rglob("*") if file.is_file())
    for secret in ("made-up-secret", provider.url):
        assert secret not in output
        assert secret.encode() not in kept


def test_a_restarted_supervisor_serves_the_agents_that_it_adopts(project):
    with Provider(in_turn(Answer("first"), Answer("second"))) as provider:
        script_plan(project, provider, "go")
        first = project.start()
        eventually((project.path / "answered").exists)
        first.kill()
        second = project.start()
        project.touch("go")
        assert second.wait() == 0

    assert project.results() == {"work:a": "second"}
    assert project.units()["work:a"]["attempts"] == 1


def test_an_agent_that_gave_up_meanwhile_is_continued(project):
    release = threading.Event()

    def script(request):
        if not request.tool_results:
            return READ
        release.wait()
        return Answer()

    with Provider(script) as provider:
        project.agents(provider, "abc", run=ON, retry="attempts = 1")
        first = project.start()
        eventually(lambda: len(provider.requests) == 6)
        first.kill()
        eventually(lambda: not project.processes())
        release.set()
        events = project.events()

    assert [event["continued"] for event in of_type(events, "attempt_started")] == [True] * 3
    assert not of_type(events, "outage_began")


@pytest.mark.parametrize("change", ["upstream", "port"])
def test_an_adopted_agent_is_restarted_rather_than_sent_elsewhere(project, change):
    with Provider(in_turn(Answer())) as old, Provider(in_turn(Answer())) as new, socket.socket() as squatter:
        script_plan(project, old, "go")
        first = project.start()
        eventually((project.path / "answered").exists)
        first.kill()
        if change == "upstream":
            project.env["ANTHROPIC_BASE_URL"] = new.url
        else:
            with Journal.read(project.folder) as journal:
                port, _ = journal.get("gateway", tuple[int, str])
            squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            squatter.bind(("127.0.0.1", port))
            squatter.listen()
        second = project.start()
        eventually(lambda: project.stored().units[0].attempts == 2)
        project.touch("go")
        assert second.wait() == 0

    assert "The gateway cannot serve the running agents as before" in second.output


def test_what_it_cannot_cover_is_said(project):
    project.plan('[[phase]]\nname = "work"\nagent = "codex"\nprogram = ["true"]\nprompt = "Hi"', run=ON)
    assert "run.gateway does not cover codex" in project.fansup("check", "plan.toml").stdout


def test_a_bad_upstream_is_refused_before_anything_starts(project):
    project.shell("touch ran", run=ON)
    done = project.fansup("run", "plan.toml", env={"ANTHROPIC_BASE_URL": "nowhere"}, code=2)
    assert "not an http or https address" in done.stderr
    assert not (project.path / "ran").exists()
