"""`run.gateway = true`. tests/gateway has the proxy's own rules."""

import errno
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

from fansup.journal.database import Journal
from fansup.simulator.provider import Provider
from fansup.simulator.replies import (
    Answer,
    Overloaded,
    RateLimit,
    Throttled,
    ToolCall,
    Tools,
    Unauthorised,
    Usage,
    UsageLimit,
)
from tests.project import eventually, of_type, toml
from tests.simulator.scripts import in_turn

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
    """`idles` falls silent after `asks`, so its timeout shows that `asks` has been silent for long enough."""
    line = f"""
        (cat "ask-$FANSUP_ITEM" && {sys.executable} client.py) 2>/dev/null &
        until [ -e "hush-$FANSUP_ITEM" ]; do echo; sleep 0.05; done
        touch "silent-$FANSUP_ITEM"; sleep 600"""
    project.write("client.py", CLIENT)
    os.mkfifo(ask := project.path / "ask-asks")

    def is_waiting():
        return project.stored().units[0].work.activity == "1 request waiting in the gateway"

    with Provider(in_turn(Throttled(110))) as provider:
        project.env |= {"ANTHROPIC_BASE_URL": provider.url, "KEY": "made-up"}
        project.shell(line, ["asks", "idles", "later"], "idle_timeout = 2", run=f"{ON}\nconcurrency = 2")
        run = project.start()
        project.until(running=2)
        ask.write_text("")
        eventually(is_waiting)
        project.touch("hush-asks")
        eventually((project.path / "silent-asks").exists)
        project.touch("hush-idles")
        project.until(running=1)
        eventually(lambda: "is throttled" in project.stored().overview.why)

        assert is_waiting()
        assert [unit["attempts"] for unit in project.units().values()] == [1, 1, 0]
        assert len(provider.requests) == 1
        run.kill()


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
            squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)  # Only the same user can.
            squatter.bind(("127.0.0.1", port))
            squatter.listen()
        second = project.start()
        eventually(lambda: project.stored().units[0].attempts == 2)
        project.touch("go")
        assert second.wait() == 0

    assert "The gateway cannot serve the running agents as before" in second.output


TAKE_THE_PORT = """
import encodings.idna, os, socket, sys
os.setuid(65534)
both = [socket.SO_REUSEADDR, socket.SO_REUSEPORT]
for host in ("127.0.0.1", "0.0.0.0"):
    for options in ([], both[:1], both[1:], both):
        with socket.socket() as taker:
            for option in options:
                taker.setsockopt(socket.SOL_SOCKET, option, 1)
            try:
                taker.bind((host, int(sys.argv[1])))
                print("taken")
            except OSError:
                pass
"""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become a second user")
def test_no_other_user_can_take_the_port_while_an_agent_lives(project):
    def is_taken():
        command = [sys.executable, "-c", TAKE_THE_PORT, str(port)]
        return bool(subprocess.run(command, capture_output=True, check=True).stdout)

    def is_down():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED

    project.shell("touch began; until [ -e go ]; do sleep 0.02; done", run=ON)
    for _ in range(2):
        run = project.start()
        eventually((project.path / "began").exists)
        with Journal.read(project.folder) as journal:
            port, _ = journal.get("gateway", tuple[int, str])
        run.kill()
        eventually(is_down)
        assert not is_taken()
    project.touch("go")
    eventually(is_taken)


def test_the_gateways_process_is_started_again_if_it_dies(project):
    with Provider(in_turn(Answer("first"), Answer("second"))) as provider:
        script_plan(project, provider, "go")
        run = project.start()
        eventually((project.path / "answered").exists)
        [worker] = [
            one
            for one in psutil.Process(run.process.pid).children()
            if "fansup.gateway.worker" in one.cmdline()
        ]
        worker.kill()
        run.says("was started again")
        project.touch("go")
        assert run.wait() == 0

    assert project.results() == {"work:a": "second"}


def test_no_agent_starts_while_requests_queue_for_a_rate_limit(project):
    with Provider(in_turn(Answer(rate_limits=[RateLimit("requests", 1, 0, 60)]))) as provider:
        script_plan(project, provider, items=list(range(100)), run=f"{ON}\nconcurrency = 100\nstagger = 0.5")
        run = project.start()
        eventually(lambda: "use all of" in project.fansup("status", "plan.toml").stdout)
        run.kill()

    assert "queued" in project.states().values()


def test_an_outage_reaches_the_fallback(project):
    def script(request):
        return Overloaded() if "opus" in request.model else Answer(request.model)

    with Provider(script) as provider:
        project.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        more = 'model = "opus"\nfallback = [{ model = "sonnet", pool = "other" }]'
        project.agents(provider, "abc", more, run=ON, limits="fallback_after = 0")
        project.run()

    assert set(project.results().values()) == {"claude-sonnet-5-6"}


def test_a_command_gets_the_variable_of_its_api(project):
    project.shell('echo "$OPENAI_BASE_URL ${ANTHROPIC_BASE_URL-none}"', more='api = "openai"', run=ON)
    project.run()
    [result] = project.results().values()
    assert re.fullmatch(r"http://127.0.0.1:\S+ none", result)


def test_an_agent_that_cannot_be_proxied_goes_direct_and_that_is_said_once(project):
    phase = '[[phase]]\nname = "work"\nagent = "copilot"\nprogram = ["false"]\nprompt = "Hi"'
    project.plan(f'{phase}\nfor_each = ["a", "b"]', run=ON)
    assert project.run(code=None).count("copilot runs without the gateway") == 1


@pytest.mark.parametrize(
    ("env", "more", "said"),
    [
        ({"OPENAI_BASE_URL": "https://another.invalid"}, "", "its login"),
        ({"CODEX_API_KEY": "made-up"}, 'env = { HTTPS_PROXY = "http://proxy.invalid" }', "its phase sets"),
    ],
)
def test_codex_is_not_sent_another_way_than_its_own(project, env, more, said):
    project.plan(
        f'[[phase]]\nname = "w"\nagent = "codex"\nprogram = ["false"]\nprompt = "Hi"\n{more}', run=ON
    )
    assert f"without the gateway, because {said}" in project.run(code=1, env=env)


def test_a_limit_on_one_model_holds_a_script_whose_model_is_unknown(project):
    with Provider(in_turn(UsageLimit(time.time() + 9000, "seven_day_sonnet"))) as provider:
        script_plan(project, provider, items=list("abc"), run=f"{ON}\nconcurrency = 1")
        project.write(
            "client.py", CLIENT.replace('"x-api-key"', '"authorization"').replace("sys.exit", "print")
        )
        project.run("--on-limit", "exit", code=75)

    assert len(provider.requests) == 1


def test_a_bad_upstream_is_refused_before_anything_starts(project):
    project.shell("touch ran", run=ON)
    done = project.fansup("run", "plan.toml", env={"ANTHROPIC_BASE_URL": "nowhere"}, code=2)
    assert "not an http or https address" in done.stderr
    assert not (project.path / "ran").exists()
