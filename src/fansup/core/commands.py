"""What a user can tell a run. A key press, a `ctl` verb and a signal all become one of these."""

from msgspec import Struct

from fansup.core.model import Unit
from fansup.core.states import Reason


class _Command(Struct, frozen=True, tag=str.lower, tag_field="verb", forbid_unknown_fields=True):
    pass


class Pause(_Command, frozen=True):
    pass


class Resume(_Command, frozen=True):
    """Lift the pause, and probe every open breaker."""


class Unpause(_Command, frozen=True):
    pass


class Probe(_Command, frozen=True):
    pass


class Tune(_Command, frozen=True, omit_defaults=True):
    concurrency: int | None = None
    stagger: float | None = None
    budget_usd: float | None = None


class Save(_Command, frozen=True):
    """Keep the present cap and stagger for later runs of this plan."""


class Requeue(_Command, frozen=True):
    units: tuple[str, ...] = ()
    """With no ids, all skipped units are queued again."""


class RetryFailed(_Command, frozen=True):
    pass


class Cancel(_Command, frozen=True):
    units: tuple[str, ...]


class Finish(_Command, frozen=True):
    """A unit was finished by hand."""

    unit: str
    result: str = ""


class Approve(_Command, frozen=True):
    """Let blocked units go on. A pattern covers only those that are blocked for `reason`, or for approval."""

    units: tuple[str, ...]
    reason: Reason | None = None
    grace: float = 0
    """A live run waits this many seconds before it acts on the decision, so that it can be undone."""


class Undo(_Command, frozen=True):
    """Take back an `Approve`, a `Cancel` or a `Send` that nothing has come of yet."""

    units: tuple[Unit, ...]
    """The units as they were before that command."""


class Send(_Command, frozen=True):
    """One more turn in a unit's conversation."""

    unit: str
    text: str
    grace: float = 0
    """As for `Approve`."""


class Redo(_Command, frozen=True):
    units: tuple[str, ...]
    clean: bool = False


class Reload(_Command, frozen=True):
    """Read the plan and its items again."""


class Drain(_Command, frozen=True):
    """Start nothing more, and end the run when the running agents have finished."""


class Stop(_Command, frozen=True):
    """End the running agents, and then the run."""


Command = (
    Pause
    | Resume
    | Unpause
    | Probe
    | Tune
    | Save
    | Requeue
    | RetryFailed
    | Cancel
    | Finish
    | Approve
    | Undo
    | Send
    | Redo
    | Reload
    | Drain
    | Stop
)
