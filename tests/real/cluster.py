"""A real Slurm cluster of two nodes, which runs in a folder of its own and talks over loopback."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.project import eventually

NODES = ("n1", "n2")
CPUS = 2
"""On each node."""
_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_CONFIG = """\
ClusterName=fansup
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs={cpus}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs={cpus}
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


class Cluster:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *argv):
        done = subprocess.run(
            argv, env=self.env | {"PATH": _PATH}, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def jobs(self):
        """The state of each job that is not over, by its id."""
        words = self.ask("squeue", "--noheader", "--format=%i %T")
        return dict(zip(words[::2], words[1::2], strict=True))

    def is_idle(self):
        return self.ask("sinfo", "--Node", "--noheader", "--format=%T") == ["idle"] * len(NODES)


@contextmanager
def running(folder):
    """`folder` must have a short path, as sockets are made in it."""
    for program in ("munged", "slurmctld", "slurmd", "srun"):
        if not shutil.which(program, path=_PATH):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"{program} is not installed; tests/real/install-packages installs it")
    cluster = Cluster(folder)
    _configure(folder)
    munge = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "seed"}
    with ExitStack() as daemons, (folder / "log").open("w") as log:

        def start(*argv):
            env = cluster.env | {"PATH": _PATH}
            daemon = subprocess.Popen(argv, env=env, stdout=log, stderr=log, start_new_session=True)
            daemons.callback(_end, daemon)

        start(
            "munged", "--foreground", "--force", *(f"--{key}={folder / name}" for key, name in munge.items())
        )
        eventually((folder / "munge.sock").exists, "munged")
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        eventually(cluster.is_idle, f"both nodes; see {log.name}")
        try:
            yield cluster
        finally:
            # A step's own daemon is no child of ours. It leaves with its job, and takes its socket along.
            cluster.ask("scancel", "--signal=KILL", "--partition=all")
            eventually(lambda: not any(path.is_socket() for path in folder.glob("n?/*")), "the steps to end")


def _configure(folder):
    for name in ("state", *NODES):
        (folder / name).mkdir()
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("", 0))).getsockname()[1] for _ in range(3)]
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    config = _CONFIG.format(folder=folder, host=host, user=user, ports=ports, cpus=CPUS)
    (folder / "slurm.conf").write_text(config)


def _end(daemon):
    for process in psutil.Process(daemon.pid).children(recursive=True):
        process.kill()
    daemon.kill()
    daemon.wait()
