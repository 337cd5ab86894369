"""What a call of `fansup run` asks for."""

import shlex
from pathlib import Path

from msgspec import Struct

from fansup.common.text import one_line
from fansup.common.time import format_duration
from fansup.journal.folder import RunFolder


class RunOptions(Struct, kw_only=True):
    plan: str
    state_dir: str | None = None
    flags: dict[str, int | float | str | None] = {}
    """Settings by dotted key."""
    vars: dict[str, str] = {}
    retry_failed: bool = False
    rerun_changed: bool = False
    fresh: bool = False
    first: int | None = None
    only: tuple[str, ...] = ()
    max_time: float | None = None
    interactive: bool = False
    detached: bool = False
    throwaway: bool = False
    """The run is the demo, which reads no config and cannot be carried on or left to itself."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(Path(self.plan), Path(self.state_dir) if self.state_dir else None)

    def command(self, verb: str, *arguments: str) -> str:
        """A command for this run, for the user to paste."""
        words = [
            "fansup",
            verb,
            self.plan,
            *arguments,
            *(["--state-dir", self.state_dir] if self.state_dir else []),
        ]
        if verb == "run":
            words += [word for name, value in self.vars.items() for word in ("--var", f"{name}={value}")]
            for key, value in self.flags.items():
                if value is not None:
                    text = format_duration(value) if isinstance(value, float) else str(value)
                    words += ["--" + key.partition(".")[2].replace("_", "-"), text]
        return one_line(shlex.join(words))
