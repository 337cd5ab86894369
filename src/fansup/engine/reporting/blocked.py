"""What blocked units need, and the commands that give it to them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fansup.core.model import Unit
from fansup.core.states import BLOCKING, Reason, State
from fansup.engine.run.options import RunOptions

_ANSWERING = {
    Reason.QUESTION: "To answer",
    Reason.DENIED: "Once the plan allows it",
    Reason.LOOP: "To say what to do instead",
}
_APPROVING = {
    Reason.SPEND: "To grant as much again",
    Reason.LOOP: "To let it go on all the same",
    Reason.APPROVAL: "To approve",
}


def by_reason(units: Iterable[Unit]) -> dict[Reason, list[Unit]]:
    groups = defaultdict(list)
    for unit in units:
        if unit.state is State.BLOCKED:
            groups[unit.reason].append(unit)
    return {reason: groups[reason] for reason in BLOCKING if reason in groups}


def remedies(options: RunOptions, reason: Reason, ids: Sequence[str], is_live: bool) -> Iterator[str]:
    """The likeliest command comes first."""
    if reason in _ANSWERING:
        is_denied = reason is Reason.DENIED
        reload = f"{options.command('ctl', 'reload')} && " * (is_denied and is_live)
        text = "The tool is allowed now. Finish the task." if is_denied else "TEXT"
        yield f"{_ANSWERING[reason]}: {reload}{options.command('ctl', 'send', ids[0], text)}"
    if reason is Reason.APPROVAL:
        yield f"To review: {options.command('review')}"
    names = ids if len(ids) == 1 else ["*", *["--reason", reason] * (reason is not Reason.APPROVAL)]
    purpose = _APPROVING.get(reason, "To take the work as it stands")
    yield f"{purpose}: {options.command('ctl', 'approve', *names)}"
