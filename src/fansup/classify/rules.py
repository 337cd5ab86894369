"""The user's own `[[rule]]` tables, which outrank the built-in reading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

from fansup.classify.reset_time import find_reset, read_reset
from fansup.common.text import condense, strip_escapes
from fansup.core.outcomes import RETRIED, Basis, Outcome, Verdict


@dataclass(frozen=True, slots=True)
class Rule:
    match: re.Pattern[str]
    outcome: Outcome
    exit_code: int | None = None
    """None matches any code but 0, so a rule overrules a success only if it names that code."""

    def covers(self, exit_code: int) -> bool:
        return exit_code != 0 if self.exit_code is None else exit_code == self.exit_code


def apply_rules(
    rules: Sequence[Rule], texts: Sequence[str], exit_code: int, now: float, zone: tzinfo | None
) -> Verdict | None:
    """The verdict of the first rule that matches one of the texts."""
    covering = [rule for rule in rules if rule.covers(exit_code)]
    cleaned = [strip_escapes(text) for text in texts] if covering else []
    for rule in covering:
        for text in cleaned:
            if found := _last_match(rule.match, text):
                return _verdict(rule.outcome, found, now, zone)
    return None


def _last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    # Lines are tried first, newest first, so that ^ and $ work as in grep and the newest reset wins.
    candidates = [*reversed(text.splitlines()), text]
    return next(filter(None, map(pattern.search, candidates)), None)


def _verdict(outcome: Outcome, found: re.Match[str], now: float, zone: tzinfo | None) -> Verdict:
    start = max(found.string.rfind("\n", 0, found.start()) + 1, found.start() - 100)
    end = found.string.find("\n", found.end())
    line = found.string[start : end if end >= 0 else None]
    reset = None
    if outcome is Outcome.QUOTA or outcome in RETRIED:
        stated = found.groupdict().get("reset")
        reset = read_reset(stated, now, zone, line) if stated else find_reset(line, now, zone)
    return Verdict(outcome, condense(line), reset.at if reset else None, basis=Basis.RULE)
