"""A `ctl` and a supervisor of different releases."""

import json
import socket
import threading
from unittest.mock import ANY

import pytest

from fansup.common.errors import UserError
from fansup.core import commands
from fansup.ipc.address import address
from fansup.ipc.client import Client
from fansup.ipc.messages import VERSION
from tests.project import UNTIL_GO

FIRST_RELEASE = {
    commands.Pause(): {"verb": "pause"},
    commands.Resume(): {"verb": "resume"},
    commands.Tune(4, 0.5): {"verb": "tune", "concurrency": 4, "stagger": 0.5},
    commands.Requeue(("a",)): {"verb": "requeue", "units": ["a"]},
    commands.Cancel(("a",)): {"verb": "cancel", "units": ["a"]},
    commands.Finish("a", "r"): {"verb": "finish", "unit": "a", "result": "r"},
    commands.Stop(): {"verb": "stop"},
}


def ask(command, answer):
    """Returns the client's reply, and the request that the other end heard. That end hangs up after it."""
    ours, theirs = socket.socketpair()
    heard = []

    def serve():
        with theirs, theirs.makefile() as lines:
            heard.append(json.loads(lines.readline()))
            theirs.sendall(answer)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        with Client(ours) as client:
            return client.ask(command), *heard
    finally:
        thread.join()


@pytest.mark.parametrize(("command", "wire"), FIRST_RELEASE.items())
def test_a_supervisor_of_the_first_release_can_be_steered(command, wire):
    reply, request = ask(command, b'{"type":"Reply","number":1,"ok":true,"message":"Fine."}\n')
    assert (reply, request) == (
        "Fine.",
        {"type": "Request", "number": 1, "command": wire, "version": VERSION, "expires_at": ANY},
    )


@pytest.mark.parametrize(
    ("answer", "words"), [(b"", "too old"), (b'{"type":"Hologram"}\n', "a newer fansup")]
)
def test_a_supervisor_that_cannot_be_understood_is_named(answer, words):
    with pytest.raises(UserError, match=words):
        ask(commands.Pause(), answer)


def test_every_request_gets_a_reply_whatever_its_release(project):
    project.shell(UNTIL_GO)
    running = project.start()
    with socket.socket(socket.AF_UNIX) as connection, address(project.folder.socket) as name:
        connection.connect(name)
        replies = connection.makefile()

        def send(command, **version):
            request = {"type": "Request", "number": 7, "command": command, **version}
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(replies.readline())

        for command in {"verb": "levitate"}, {"verb": "pause", "gently": True}:
            reply = send(command, version=VERSION + 1)
            assert (reply["number"], reply["ok"], reply["version"]) == (7, False, VERSION)
            assert "started by an older fansup" in reply["message"]
        assert send({"verb": "tune", "concurrency": 3, "stagger": None})["message"].startswith("Cap 3")
        replies.close()
    project.touch("go")
    assert running.wait() == 0
