import json
import socket

from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Raw
from tests.project import UNTIL_GO, eventually, toml

SECRET = "hush-7f3a91"
LIMITED_AT_FIRST = """[ $FANSUP_ATTEMPT = 1 -a $FANSUP_ITEM != last ] || exit 0
echo "You've hit your usage limit <b&c>. Try again in 3 hours." >&2; exit 1"""


def plan(project, url, command, line=LIMITED_AT_FIRST, timeout=20):
    notify = f"[notify]\nurl = {toml(url)}\ncommand = {toml(command)}\n[hooks]\ntimeout = {timeout}"
    project.shell(line, ["a", "b", "last"], notify, run="concurrency = 1", limits="probe_every = 0.1")


def assert_kept_secret(project, *outputs):
    assert SECRET not in "".join(outputs)
    files = [path for path in project.folder.path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_a_trip_a_resume_and_the_end_are_each_told_once_and_the_address_to_nobody(project):
    posts = []

    def endpoint(request):
        posts.append(request)
        return Raw(200, [f'{{"topic":"{SECRET}"}}'.encode()])

    command = f'echo $FANSUP_EVENT "$(cat)" >>told; echo {SECRET}; echo {SECRET} >&2'
    with Provider(lambda request: Answer(), side=endpoint) as server:
        plan(project, f"{server.url}/{SECRET}", command)
        log = project.run()

    bodies = [json.loads(post.body) for post in posts]
    assert [body["event"] for body in bodies] == ["tripped", "resumed", "run_ended"]
    assert project.lines("told") == [f"{body['event']} {body['message']}" for body in bodies]
    assert "3 done" in bodies[2]["message"]
    # Slack takes `text` as markup. ntfy fills the template in the header from the body.
    assert "usage limit &lt;b&amp;c&gt;" in bodies[0]["text"]
    assert "usage limit <b&c>" in bodies[0]["message"]
    wanted = {"content-type": "application/json", "x-template": "yes", "x-message": "{{.message}}"}
    assert all(post.path == f"/{SECRET}" and wanted.items() <= post.headers.items() for post in posts)
    shown = [project.fansup(command, "plan.toml").stdout for command in ("check", "report")]
    assert_kept_secret(project, log, *shown, json.dumps(project.status()))


def test_a_run_ends_although_nothing_that_it_tells_ever_answers(project):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        plan(project, f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}", "sleep 600; true", timeout=600)
        log = project.run()

    assert "3 done" in log
    assert "notify.url had not finished" in log
    assert "notify.command had not finished" in log
    eventually(lambda: not project.processes())
    assert_kept_secret(project, log)


def test_a_notification_that_fails_is_warned_of_and_the_next_is_still_sent(project):
    command = "echo $FANSUP_EVENT >>told; [ $FANSUP_EVENT != tripped ] || sleep 600; exit 6"
    line = f"[ $FANSUP_ITEM = last ] && {UNTIL_GO}\n{LIMITED_AT_FIRST}"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        plan(project, f"http://user:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/{SECRET}", command, line, 2)
        run = project.start()
        run.says("notify.command timed out after 2s")
        run.says("notify.url could not be reached (ConnectError)")
        project.touch("go")
        assert run.wait() == 0

    assert project.lines("told") == ["tripped", "resumed", "run_ended"]
    assert "notify.command exited 6" in run.output
    assert_kept_secret(project, run.output)
