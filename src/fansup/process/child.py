"""A child that outlives its supervisor.

It runs under a small shell wrapper in a session of its own, and all that is known of it is in its folder:

    prompt           its standard input
    stdout, stderr   its output
    exit             locked for as long as any part of the wrapper lives; then its exit code

The lock is taken before the fork, so there is no moment at which a child lives and its lock is free.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fansup.process import locks
from fansup.process.reaper import MARK, WRAPPER_NAME, ProcessReaper

# Output goes through `cat` because `echo >/dev/stderr` truncates a file that the child holds directly.
# The wrapper catches signals where it could ignore them, as the child would inherit the ignoring.
# If a `cat` fails, as on a full disk, the exit file is emptied, which needs no free space.
# The exit code is written before the `cat`s have flushed, so "drained" marks that they have ended.
# LC_ALL=C saves each `cat` the time of loading a locale.
# The child never gets the lock (fd 9), or its daemons would keep it.
_WRAPPER = """_dir=$2 _in=$3 _cat=$4; shift 4
exec 9>&0 </dev/null
trap : TERM INT HUP
{ trap : TERM INT HUP
  { trap '_hit=signalled' TERM INT HUP; _hit=
    (exec "$@" <"$_in" 2>&4 4>&- 9>&-)
    echo $? $_hit draining >&9
  } | (trap '' TERM INT HUP; LC_ALL=C exec "$_cat" >"$_dir/stdout" 4>&-) || : >"$_dir/exit"
} 4>&1 | (trap '' TERM INT HUP; LC_ALL=C exec "$_cat" >"$_dir/stderr") || : >"$_dir/exit"
echo drained >&9
"""
_CAT = shutil.which("cat", path=os.defpath) or shutil.which("cat") or "cat"
"""The path is resolved here, because a plan may give its children a PATH without `cat`."""
_DRAIN = 0.25
"""If `cat` outlives the child by this many seconds, a descendant holds its pipe open and is ended."""


@dataclass(frozen=True)
class Exit:
    code: int | None
    """The code is None if the child was killed with its wrapper, lost in a reboot, or never started."""
    signalled: bool
    at: float
    starved: bool = False
    """The wrapper gave up by itself, which it does when it cannot fork or write."""
    deleted: bool = False
    """Something has deleted the child's folder, and its exit code with it."""


class Child:
    def __init__(self, folder: Path, mark: str, reaper: ProcessReaper) -> None:
        """Make a handle for the child of this folder, whether it is alive, has ended or has not started."""
        self.folder = folder
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        self._record = folder / "exit"
        self._mark, self._reaper = mark, reaper
        self._process: subprocess.Popen[bytes] | None = None
        self._exited_at: float | None = None
        self._terminating = self._is_lost = False

    def give(self, name: str, content: bytes) -> Path:
        """Write a file for the child to read."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (file := self.folder / name).write_bytes(content)
        return file

    def spawn(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        prompt: bytes | Path | None,
        held: Sequence[int] = (),
    ) -> None:
        """`held` are descriptors that stay open for as long as the child lives."""
        self.folder.mkdir(parents=True, exist_ok=True)
        stdin = self.give("prompt", prompt) if isinstance(prompt, bytes) else prompt or Path(os.devnull)
        # macOS removes these variables when /bin/sh starts, so `env` puts them back.
        if loader := [f"{name}={value}" for name, value in env.items() if name.startswith("DYLD_")]:
            argv = ["/usr/bin/env", *loader, *argv]
        lock = locks.acquire(self._record)
        if lock is None:
            raise BlockingIOError(f"{self.folder} belongs to a process that is still running")
        try:
            os.ftruncate(lock, 0)
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WRAPPER, WRAPPER_NAME, self._mark, self.folder, stdin, _CAT, *argv],
                stdin=lock,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=held,
                cwd=cwd,
                env={**env, MARK: self._mark},
                start_new_session=True,
            )
        finally:
            os.close(lock)

    @property
    def began(self) -> bool:
        return self.stdout.exists() or self.stderr.exists()

    def is_alive(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        return locks.is_held(self._record)

    def end(self, now: float) -> None:
        """Begin to end the child and all its descendants. `poll` tells when they are gone."""
        if not self._terminating:
            self._terminating = True
            self._reaper.terminate(self._mark, now)

    def poll(self, now: float) -> Exit | None:
        """Return the child's exit once its output is complete and none of its processes can do more work."""
        # Test the lock before reading the exit code. In the other order, a child that exits in between would
        # seem lost.
        alive = self.is_alive()
        words, at = self._read_record(cheaply=alive)
        if alive:
            if words:
                self._exited_at = self._exited_at or now
                if now - self._exited_at > _DRAIN:
                    self.end(now)
            return None
        # A machine crash can kill the `cat`s just after the exit, which loses the end of the output.
        if b"draining" in words and b"drained" not in words and (self._is_lost or not self._terminating):
            words = []
        if not words:
            self._is_lost = True
            self.end(now)
        if not self._terminating:
            self._reaper.clear_leftovers(self._mark, self._process.pid if self._process else None, now)
        elif self._reaper.is_pending(self._mark):
            return None
        if words:
            return Exit(int(words[0]), b"signalled" in words, at)
        if self._process and not self._record.exists():
            return Exit(None, True, at, deleted=True)
        return Exit(None, True, at, starved=self._process is not None and self._process.returncode >= 0)

    def _read_record(self, cheaply: bool) -> tuple[list[bytes], float]:
        try:
            stat = os.stat(self._record)
            text = b"" if cheaply and not stat.st_size else self._record.read_bytes()
        except FileNotFoundError:
            return [], 0.0
        whole = text.endswith(b"\n") and text[:1].isdigit()
        return text.split() if whole else [], stat.st_mtime
