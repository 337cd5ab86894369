"""Any program without an adapter of its own: its exit code and its last words are all there is."""

from collections.abc import Sequence
from dataclasses import replace

from fansup.agents.base import NOTHING, Adapter, Call, Ending, Reader, Spent
from fansup.classify.classify import classify_output
from fansup.classify.rules import Rule, apply_rules
from fansup.core.outcomes import Basis, Outcome, Verdict


class PlainCommand(Adapter):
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
