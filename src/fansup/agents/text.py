"""The programs that print plain text and no events: commands, and agents that a user has defined."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fansup.agents.base import NOTHING, Adapter, AgentEvent, Call, Ending, Reader, Said, Spent
from fansup.classify.classify import classify_output, is_only_error
from fansup.classify.rules import Rule, apply_rules
from fansup.common.text import EXCERPT_LENGTH, condense, excerpt, strip_escapes
from fansup.core.custom_agents import CustomAgent
from fansup.core.outcomes import Basis, Outcome, Verdict

BY_DIRECTORY = "latest"
"""An agent that resumes the latest conversation in its directory has this in place of an id."""


class PlainCommand(Adapter):
    """A command is judged only by its exit code and the end of its output."""

    name = "command"
    structured = False
    default_permissions = "all"
    uses_gateway = True

    def arguments(self, call: Call) -> list[str]:
        return list(call.args)

    def reader(self, earlier: Spent = NOTHING) -> Reader:
        return PlainReader(earlier)


class PlainReader(Reader):
    def verdict(self, ending: Ending, rules: Sequence[Rule] = ()) -> Verdict:
        texts = (ending.stderr, ending.stdout)
        if ruled := apply_rules(rules, texts, ending.exit_code, ending.now, ending.zone):
            return ruled
        if ending.exit_code == 0:
            return Verdict(Outcome.DONE)
        verdict = classify_output(ending.stdout, ending.stderr, ending.now, ending.zone)
        # Any program can print the words of a known cause, so they do not explain a command's failure.
        return replace(verdict, basis=Basis.NOTHING) if verdict.outcome is Outcome.FAILED else verdict


class TextAgent(Adapter):
    """A user has defined this agent by its `command`. All of its standard output is its answer."""

    prints_text = True
    uses_gateway = True

    def __init__(self, name: str, custom: CustomAgent) -> None:
        self.name, self._custom = name, custom

    def arguments(self, call: Call) -> list[str]:
        return list(call.args)

    def reader(self, earlier: Spent = NOTHING) -> Reader:
        return TextReader(self._custom)


class TextReader(Reader):
    def __init__(self, custom: CustomAgent) -> None:
        super().__init__()
        self._resumes = custom.resumes
        self._id = re.compile(custom.conversation) if custom.conversation else None

    @property
    def wants_lines(self) -> bool:
        return not self.worked or (self._resumes and self.conversation is None)

    def feed(self, line: bytes, now: float) -> Sequence[AgentEvent]:
        """Count any output as work begun, since the model's words cannot be told from the program's."""
        text = self._read(line)
        self.worked, self.activity = True, condense(text, 100) or self.activity
        return [Said(excerpt(text))]

    def feed_stderr(self, line: bytes, now: float) -> Sequence[AgentEvent]:
        self._read(line)
        return ()

    def _read(self, line: bytes) -> str:
        text = strip_escapes(line[:EXCERPT_LENGTH].decode(errors="replace"))
        if self._resumes and self.conversation is None:
            found = self._id.search(text) if self._id else None
            self.conversation = (found and found[1]) or (None if self._id else BY_DIRECTORY)
        return text

    def verdict(self, ending: Ending, rules: Sequence[Rule] = ()) -> Verdict:
        if ruled := apply_rules(
            rules, (ending.stderr, ending.stdout), ending.exit_code, ending.now, ending.zone
        ):
            return ruled
        only_error = is_only_error(ending.stdout)
        if ending.exit_code == 0 and not only_error:
            return Verdict(Outcome.DONE)
        verdict = classify_output(ending.stdout, ending.stderr, ending.now, ending.zone, agent=True)
        return (
            replace(verdict, basis=Basis.UNKNOWN_ERROR)
            if only_error and verdict.basis is Basis.NOTHING
            else verdict
        )
