import re
from dataclasses import replace

from fansup.classify.rules import Rule
from fansup.core.outcomes import Basis, Outcome
from tests.agents.endings import ADAPTERS, NOW, ending, recorded, replay


def rule(pattern, outcome="quota", exit_code=None):
    return Rule(re.compile(pattern), Outcome(outcome), exit_code)


def command(exit_code, stdout, *rules):
    return ADAPTERS["command"].reader().verdict(ending(exit_code, stdout), rules)


def agent(name, *rules):
    reader, _, ended = replay(recorded(name))
    return reader.verdict(ended, rules)


def test_a_rule_teaches_new_wording_and_its_newest_reset_time():
    output = "tank dry, 13:00\n\x1b[31mtank dry, 14:00\x1b[0m\nbye\n"
    verdict = command(1, output, rule(r"^tank dry, (?P<reset>\S+)$"))
    assert (verdict.outcome, verdict.resets_at, verdict.evidence) == ("quota", NOW + 7200, "tank dry, 14:00")


def test_the_first_rule_outranks_later_ones_and_the_built_in_reading():
    assert command(1, "Invalid API key", rule("key", "failed"), rule("API")).outcome == "failed"


def test_a_rule_covers_success_only_when_it_says_so():
    assert command(0, "tank dry", rule("dry")).outcome == "done"
    assert command(0, "tank dry", rule("dry", exit_code=0)).outcome == "quota"
    assert command(1, "tank dry", rule("dry", exit_code=3)).outcome == "failed"


def test_a_rule_sees_an_agents_error_and_on_request_its_answer():
    assert agent("claude-max-turns", rule("maximum number", "transient")).outcome == "transient"
    assert agent("claude-success", rule("All done", "failed")).outcome == "done"
    assert agent("claude-success", rule("All done", "failed", 0)).outcome == "failed"


def test_a_rule_never_sees_a_tools_output():
    assert agent("neg-tool-result-quotes-banner", rule("limit reached")).outcome == "failed"
    assert agent("codex-success-tool", rule("marker-42", exit_code=0)).outcome == "done"


def test_a_rule_that_agrees_keeps_the_time_and_scope_that_the_agent_gave():
    built_in = agent("claude-limit-weekly-opus")
    assert agent("claude-limit-weekly-opus", rule("Opus")) == replace(built_in, basis=Basis.RULE)


def test_a_rules_reset_time_is_bound_by_the_window_that_its_line_names():
    verdict = command(1, "hourly tank dry, 11:30", rule(r"dry, (?P<reset>\S+)"))
    assert verdict.resets_at == NOW - 1800
