"""The `fansup` command in a process that is forked from one which has its modules loaded.

Starting Python and importing them is most of what a short command costs. All else is as for a new process:
its own arguments, environment, directory and streams.
"""

import gc
import importlib
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import wait
from pathlib import Path

import fansup

_PRELOADED = [
    module.name
    for package in ("cli.output", "engine", "agents")
    for module in pkgutil.walk_packages(
        importlib.import_module(f"fansup.{package}").__path__, f"fansup.{package}."
    )
    if not module.name.startswith("fansup.engine.gateway_client")
]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *_PRELOADED, "anyio._backends._asyncio", "charset_normalizer.api"])
_reading_exit_codes = threading.Lock()
"""An exit code comes through a pipe once, and a second reader takes the closed pipe for the code 255.

Starting a process needs the lock too, because multiprocessing then polls all of its other processes.
"""


class Forked:
    """As much of `subprocess.Popen` as the tests use. The streams are three paths."""

    def __init__(self, args, cwd, env, streams):
        self.args = list(map(os.fspath, args))
        self._process = _context.Process(target=_become_fansup, args=(self.args, cwd, env, streams))
        with _reading_exit_codes:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _reading_exit_codes:
            return self._process.exitcode

    def wait(self, timeout=None):
        wait([self._process.sentinel], timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return code

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def run(args, cwd, env, input, timeout):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(input.encode(errors="replace"))
        process = Forked(args, cwd, env, streams)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        printed = (stream.read_text("utf-8", "replace") for stream in streams[1:])
        return subprocess.CompletedProcess(args, code, *printed)


def _become_fansup(args, cwd, env, streams):
    # A collection among the parent's objects would copy every page of it.
    gc.freeze()
    gc.unfreeze = lambda: None
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY), number)
        setattr(sys, name, open(number, "w" if number else "r", encoding="utf-8", closefd=False))  # noqa: SIM115
    sys.argv = ["fansup", *args]
    fansup.cli.main()
