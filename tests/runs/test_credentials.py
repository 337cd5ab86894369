"""No credential leaves in anything that fansup writes or sends."""

import hashlib
import json
import shlex
import sqlite3
import stat
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil
import pytest

from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, ToolCall, Tools, UsageLimit
from fansup.tui.journal_reader import JournalReader
from tests.editing.repository import Repository
from tests.project import UNTIL_GO, eventually, toml

PLACES = "own", "proxy", "run", "fallback", "agent", "var", "planned", "renamed", "topic", "shaped"
KEYS = {place: "k9" + hashlib.sha256(place.encode()).hexdigest()[:38] for place in PLACES}
PRINTED = " ".join(f"ghp_{key}" if place == "shaped" else key for place, key in KEYS.items())
PLAN = """
[vars]
db = {{ password = "{planned}" }}

[notify]
url = "{url}/{topic}"
command = 'cat >>"$TEST_PROJECT/told.log"'

[agents.spare]
command = ["sh", "-c", 'cat >>"$TEST_PROJECT/prompts.log"; echo $FANSUP_ATTEMPT >made; cat keys', "{{{{ vars.token }}}}"]
env = {{ SPARE_API_KEY = "{agent}", RENAMED_TOKEN = "{{{{ vars.k }}}}" }}

[[phase]]
name = "failing"
needs = []
command = ["sh", "-c", "cat keys >&2; exit 3", "{{{{ vars.db.password }}}}"]

[[phase]]
name = "setup"
needs = []
shell = "true"
setup = "cat keys; false"

[[phase]]
name = "asking"
needs = []
agent = "claude"
program = {program}
pool = "another"
prompt = "Ask."
"""  # noqa: E501


@pytest.fixture
def phone():
    """A server that keeps the notifications which it gets."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got = []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def script(request):
    if "Ask." in request.user_text:
        return Answer(f"BLOCKED. May I use {PRINTED}?")
    if request.tool_results:
        return UsageLimit(time.time() + 9000)
    return Tools([ToolCall("Bash", {"command": f"login {PRINTED}"})], f"I found {PRINTED}")


def leaked(text):
    pieces = ((place, key[at : at + 8]) for place, key in KEYS.items() for at in range(len(key) - 7))
    return sorted({place for place, piece in pieces if piece in text})


def journal_without_results(project):
    """The results are the agents' own, and the variables are kept for the commands that carry a run on."""
    with closing(sqlite3.connect(project.folder.journal)) as db:
        own = 'INSERT INTO "results"', "INSERT INTO \"meta\" VALUES('vars'"
        return "\n".join(line for line in db.iterdump() if not line.startswith(own))


def test_planted_keys_are_in_nothing_that_fansup_writes_or_sends(project, phone):
    repository = Repository(project, {"keys": PRINTED + "\n"})
    project.env |= {
        "ANTHROPIC_API_KEY": KEYS["own"],
        "FTP_PROXY": f"http://me:{KEYS['proxy']}@127.0.0.1:1",
        "FANSUP_DEBUG": "1",
    }
    work = f"""
        permissions = "all"
        worktree = true
        commit_message = "Did {{{{ result }}}}"
        check = "cat keys; grep -q 3 made"
        check_retries = 1
        fallback = [{{ agent = "spare", env = {{ OTHER_SECRET = "{KEYS["fallback"]}" }} }}]
    """.replace("        ", "")
    work += PLAN.format(**KEYS, url=f"http://127.0.0.1:{phone.server_port}", program=toml(AGENT))
    given = "--var", f"token={KEYS['var']}", "--var", f"k={KEYS['renamed']}"
    with Provider(script) as provider:
        project.agents(provider, more=work, run=f'env = {{ DEPLOY_TOKEN = "{KEYS["run"]}" }}')
        seen = {"log": project.run(*given, code=75)}
        seen["events"] = project.run(*given, "--json", "--retry-failed", code=75)
    for verb in "status", "report", "wait", "check":
        for form in [], ["--json"], ["--all"] * (verb == "check"):
            done = project.fansup(verb, "plan.toml", *form, *given * (verb == "check"), code=None)
            seen[shlex.join([verb, *form])] = done.stdout + done.stderr
    seen["journal"] = journal_without_results(project)
    seen["debug log"] = project.folder.debug_log.read_text()
    seen["commit"] = repository.git("log", "--all", "--format=%B")
    seen["posts"] = "\n".join(phone.got)
    seen |= {name: (project.path / name).read_text() for name in ("told.log", "prompts.log")}

    assert {name: found for name, text in seen.items() if (found := leaked(text))} == {}
    assert [name for name, text in seen.items() if "[hidden]" not in text] == ["wait --json"]
    assert project.states() == {"work:a": "done", "failing": "failed", "setup": "failed", "asking": "blocked"}
    for part in "Said: I found [hidden]", "Ran Bash: login [hidden]", "printed\n\n[hidden]":
        assert part in seen["prompts.log"]
    assert project.results()["work:a"] == PRINTED
    assert project.fansup("logs", "plan.toml", "failing").stderr == PRINTED + "\n"
    assert stat.S_IMODE(project.folder.path.stat().st_mode) == 0o700


def test_a_command_that_prints_a_key_does_not_show_it_as_its_activity(project):
    project.env["MY_TOKEN"] = KEYS["own"]
    project.shell(f'printf "%s%390s\\n" "$MY_TOKEN" end; {UNTIL_GO}')
    project.start()

    activity = eventually(
        lambda: [one for unit in project.stored().units if "[" in (one := unit.work.activity)]
    )
    assert activity[0].startswith("[hidden]")


def test_a_prompt_reaches_its_agent_whole_and_is_shown_masked(project):
    with Provider(lambda request: Answer()) as provider:
        project.agents(provider)
        plan = project.path / "plan.toml"
        plan.write_text(plan.read_text().replace("{{ item }}", "Use {{ vars.token }}."))
        project.run("--var", f"token={KEYS['var']}")

    assert provider.requests[0].user_text == f"Use {KEYS['var']}."
    assert "> Use [hidden]." in project.fansup("logs", "plan.toml", "work:a", "--text").stdout
    with closing(JournalReader(project.folder)) as cockpit:
        assert cockpit.prompt("work:a", 1) == "Use [hidden]."


def test_the_feedback_file_of_a_command_is_masked(project):
    project.env["MY_TOKEN"] = KEYS["own"]
    more = 'check = "echo $MY_TOKEN; test -s got"\ncheck_retries = 1'
    project.shell('cat "${FANSUP_FEEDBACK:-/dev/null}" >got', more=more)
    project.run()

    assert project.lines("got")[0] == "[hidden]"


@pytest.mark.parametrize(
    "setting", ["token=short", f"k={KEYS['var']}", "db=postgres://me:pw@db/a", 'db={"password": "pw"}']
)
def test_the_command_to_carry_on_names_a_secret_variable_and_still_works(project, setting):
    name, _, value = setting.partition("=")
    project.shell('echo "$GIVEN"', "ab", f'env = {{ GIVEN = "{{{{ vars.{name} }}}} {{{{ vars.verb }}}}" }}')
    line = project.run("--first", "1", "--var", setting, "--var", "verb=go", code=75).splitlines()[-1]

    assert line == f"To carry on: fansup run plan.toml --var {name} --var verb=go"
    project.fansup(*shlex.split(line)[4:])
    assert project.results() == {"work:a": f"{value} go", "work:b": f"{value} go"}


def test_a_variable_that_has_no_last_value_needs_one(project):
    project.shell("true")
    assert "--var token: write NAME=VALUE" in project.fansup("run", "--var", "token", code=2).stderr


def test_a_detached_supervisor_has_no_variable_on_its_command_line(project):
    project.shell(f'{UNTIL_GO}; echo "$GIVEN"', more='env = { GIVEN = "{{ vars.token }}" }')
    pid = json.loads(project.run("--detach", "--json", "--var", f"token={KEYS['var']}"))["pid"]
    project.until(running=1)
    lines = {}
    for process in project.processes():
        with suppress(psutil.Error):
            lines[process.pid] = " ".join(process.cmdline())
    project.touch("go")
    project.fansup("wait", "plan.toml")

    assert "supervise" in lines[pid]
    assert not leaked(" ".join(lines.values()))
    assert project.results() == {"work:a": KEYS["var"]}


@pytest.mark.parametrize(
    "keys", ['for_each.command = "echo $MY_TOKEN >&2; exit 4"', 'cwd = "{{ vars.token }}"', "cwd = [KEY]"]
)
def test_a_mistake_in_a_plan_is_named_without_a_key(project, keys):
    project.env["MY_TOKEN"] = KEYS["own"]
    project.plan(f'[[phase]]\nname = "w"\nshell = "true"\n{keys.replace("[KEY]", toml([KEYS["own"]]))}')
    said = project.fansup("run", "--var", f"token={KEYS['var']}", code=2).stderr

    assert "[hidden]" in said
    assert not leaked(said)
