"""Approving, rejecting and commenting on units, and taking that back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from fansup.core.commands import Approve, Cancel, Command, Send, Undo
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.ipc.messages import Reply

GRACE = 10.0
"""A live run waits this many seconds before it acts on a decision."""


class Verb(Enum):
    APPROVE = auto()
    REJECT = auto()
    COMMENT = auto()
    UNDO = auto()


@dataclass(eq=False)
class Decision:
    verb: Verb
    units: tuple[Unit, ...]
    """The units as they were before the decision, or for an undo as they are to be again."""
    reply: Reply | None = None
    """The decision is final only once a reply has accepted it."""

    @property
    def refusal(self) -> str:
        return self.reply.message if self.reply and not self.reply.ok else ""


class Decisions:
    def __init__(self, submit: Callable[[Command, Callable[[Reply], None]], object]) -> None:
        self._submit = submit
        self._steps: list[list[Decision]] = []
        """What each key press has decided, with the latest last."""
        self._latest: dict[str, Decision] = {}
        self.unanswered = 0
        self.last_reply: Reply | None = None

    def latest(self, id: str) -> Decision | None:
        return self._latest.get(id)

    def pending(self, id: str) -> Decision | None:
        decision = self._latest.get(id)
        return decision if decision and not decision.reply else None

    def is_awaited(self, unit: Unit) -> bool:
        """Whether the unit has yet to be decided on."""
        if pending := self.pending(unit.id):
            return pending.verb is Verb.UNDO
        return unit.state is State.BLOCKED or (unit.state is State.DONE and not unit.review.is_approved)

    @property
    def can_undo(self) -> bool:
        return any(not decision.refusal for step in reversed(self._steps) for decision in step)

    def approve(self, units: Sequence[Unit]) -> None:
        command = Approve(tuple(unit.id for unit in units), grace=GRACE)
        self._steps.append([self._decide(Verb.APPROVE, units, command)])

    def reject(self, units: Sequence[Unit]) -> None:
        self._steps.append([self._decide(Verb.REJECT, units, Cancel(tuple(unit.id for unit in units)))])

    def comment(self, units: Sequence[Unit], text: str) -> None:
        self._steps.append([self._decide(Verb.COMMENT, [unit], Send(unit.id, text, GRACE)) for unit in units])

    def undo(self) -> tuple[Unit, ...]:
        """Take back the last step that was not refused, and return its units. It need not be answered yet."""
        while self._steps:
            step = self._steps.pop()
            if units := tuple(unit for decision in step if not decision.refusal for unit in decision.units):
                self._send(Decision(Verb.UNDO, units), Undo(units))
                return units
        return ()

    def _decide(self, verb: Verb, units: Sequence[Unit], command: Command) -> Decision:
        # An undo that is still on its way takes effect first, so its records are the ones to go back to.
        undos = {one for unit in units if (one := self.pending(unit.id)) and one.verb is Verb.UNDO}
        restored = {unit.id: unit for undo in undos for unit in undo.units}
        decision = Decision(verb, tuple(restored.get(unit.id, unit) for unit in units))
        self._send(decision, command)
        return decision

    def _send(self, decision: Decision, command: Command) -> None:
        self._latest.update((unit.id, decision) for unit in decision.units)
        self.unanswered += 1
        self._submit(command, partial(self._answered, decision))

    def _answered(self, decision: Decision, reply: Reply) -> None:
        decision.reply = self.last_reply = reply
        self.unanswered -= 1
