"""What an attempt stores of an agent that a user has defined, so that a plan's edit cannot misread it."""

from msgspec import Struct

from fansup.core.outcomes import Outcome


class AgentRule(Struct, frozen=True):
    match: str
    outcome: Outcome
    exit_code: int | None


class CustomAgent(Struct, frozen=True, omit_defaults=True):
    like: str | None = None
    conversation: str | None = None
    resumes: bool = False
    rules: tuple[AgentRule, ...] = ()
