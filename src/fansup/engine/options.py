"""What a call of `fansup run` asks for."""

from pathlib import Path

from msgspec import Struct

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
    max_time: float | None = None
    interactive: bool = False
    throwaway: bool = False
    """The run is the demo, which reads no config and cannot be carried on or left to itself."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(Path(self.plan), Path(self.state_dir) if self.state_dir else None)
