"""The commands, against a supervisor of another version."""

import json
import os
import threading
from socketserver import StreamRequestHandler, UnixStreamServer

import pytest

from fansup.ipc.address import address
from fansup.ipc.messages import VERSION
from fansup.process import locks

NEWER = json.dumps({"type": "Hello", "version": VERSION + 1}).encode() + b"\n"


@pytest.mark.parametrize("greeting", [None, NEWER], ids=["older", "newer"])
def test_a_supervisor_of_another_version_is_only_ever_told_to_stop(project, greeting):
    class Supervisor(StreamRequestHandler):
        def handle(self):
            for message in map(json.loads, self.rfile):
                if message["type"] == "Request":
                    commands.append(message["command"])
                    self.wfile.write(b'{"type":"Reply","number":1,"ok":true,"message":"Stopping."}\n')
                    os.close(lock)
                elif greeting:
                    self.wfile.write(greeting)
                else:
                    return

    project.shell("true")
    project.run()
    commands, lock = [], locks.acquire(project.folder.lock)
    with address(project.folder.socket) as name, UnixStreamServer(name, Supervisor) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for verb, *rest in ["ctl", "pause"], ["ctl", "requeue"], ["wait"], ["run"], ["run", "--detach"]:
            said = project.fansup(verb, "plan.toml", *rest, code=2).stderr
            assert "`fansup stop plan.toml`, and then carry it on with `fansup run plan.toml`" in said
        assert "Stopping." in project.fansup("stop", "plan.toml").stdout
        server.shutdown()
    assert commands == [{"verb": "stop"}]
