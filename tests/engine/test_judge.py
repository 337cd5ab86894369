"""What each kind of exit means, as a table."""

import json
import re

import pytest

from fansup.agents.registry import load_registry
from fansup.classify.rules import Rule
from fansup.core.outcomes import LocalOutcome as Local
from fansup.core.outcomes import Outcome, Verdict
from fansup.engine.attempt.judge import NO_PROCESSES, ExitFacts, judge
from fansup.journal.rows import Intent
from fansup.process.child import Exit

LIMIT, LOGIN = Verdict(Outcome.QUOTA, "limit"), Verdict(Outcome.AUTH, "login")
SLURM = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO {} ***\n"
NO_JOB = "srun: error: Unable to allocate resources: {}\n"
POLICY = NO_JOB.format(
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
LOST, KILLED = Exit(None, True, 0), Exit(143, True, 0)


def exited(code):
    return Exit(code, False, 0)


def result(text, is_error=False):
    return json.dumps({"type": "result", "subtype": "success", "is_error": is_error, "result": text}) + "\n"


def judged(agent, exit, **facts):
    adapter = load_registry()[agent]
    facts, reader = ExitFacts(exit=exit, now=0, structured=adapter.structured, **facts), adapter.reader()
    for line in facts.stdout.encode().splitlines():
        reader.feed(line, 0)
    verdict = judge(facts, reader)
    return verdict.outcome, verdict.evidence


@pytest.mark.parametrize(
    ("exit", "facts", "outcome", "evidence"),
    [
        (exited(0), {}, Outcome.DONE, ""),
        (exited(3), {}, Outcome.FAILED, "exited 3"),
        (exited(3), {"stderr": "no such table\n"}, Outcome.FAILED, "exited 3: no such table"),
        (exited(137), {}, Outcome.FAILED, "exited 137"),
        # A script may signal its own group, wrapper included, and then succeed.
        (Exit(0, True, 0), {}, Outcome.DONE, ""),
        (Exit(0, True, 0), {"stopping": True}, Local.INTERRUPTED, "stopped"),
        (Exit(0, True, 0), {"intent": Intent.STOP}, Local.INTERRUPTED, "stopped"),
        (exited(0), {"intent": Intent.CANCEL}, Outcome.DONE, ""),
        (KILLED, {"intent": Intent.CANCEL}, Local.CANCELLED, ""),
        (KILLED, {"intent": Intent.TIMEOUT, "timeout": 90}, Local.TIMED_OUT, "timed out after 1m30s"),
        (KILLED, {"intent": Intent.IDLE, "idle_timeout": 60}, Local.STALLED, "printed nothing for 1m"),
        (KILLED, {}, Local.STALLED, "ended by a signal"),
        (LOST, {"adopted": True}, Local.INTERRUPTED, "lost in a crash or a shutdown"),
        (LOST, {"adopted": True, "began": False}, Local.NOT_STARTED, ""),
        (LOST, {"disk_shortage": "full"}, Local.STARVED, "full"),
        (exited(1), {"disk_shortage": "full"}, Local.STARVED, "full"),
        (Exit(None, True, 0, starved=True), {}, Local.STARVED, NO_PROCESSES),
        (Exit(None, True, 0, starved=True), {"stdout": "x"}, Local.STALLED, "its output could not be kept"),
        (exited(2), {"stderr": "sh: 1: Cannot fork\n"}, Outcome.TRANSIENT, "sh: 1: Cannot fork"),
        (exited(1), {"gateway_refusal": LOGIN}, Outcome.AUTH, "login"),
        (exited(0), {"gateway_refusal": LOGIN}, Outcome.AUTH, "login"),
    ],
)
def test_the_exit_of_a_command(exit, facts, outcome, evidence):
    assert judged("command", exit, **facts) == (outcome, evidence)


@pytest.mark.parametrize(
    ("exit", "facts", "outcome"),
    [
        (exited(0), {"stdout": result("Fine.")}, Outcome.DONE),
        (KILLED, {"stdout": result("Fine."), "intent": Intent.TIMEOUT}, Outcome.DONE),
        (LOST, {"stdout": result("Fine."), "adopted": True}, Outcome.DONE),
        (KILLED, {"stdout": result("Prompt is too long", True), "intent": Intent.REAP}, Outcome.FAILED),
        (exited(1), {"stdout": result("API Error: 529 Overloaded", True)}, Outcome.OVERLOADED),
        (exited(137), {}, Local.STALLED),
        (KILLED, {"intent": Intent.AT_LIMIT, "limit_met": LIMIT}, Outcome.QUOTA),
        (exited(1), {"stderr": "No conversation found\n", "continued": True}, Local.CONVERSATION_GONE),
        (exited(1), {"stderr": "No conversation found\n"}, Outcome.FAILED),
        (
            exited(1),
            {
                "stdout": result("API Error: Connection error.", True),
                "unwatched": True,
                "through_gateway": True,
            },
            Local.INTERRUPTED,
        ),
        (
            exited(1),
            {"stdout": result("API Error: Connection error.", True), "unwatched": True},
            Outcome.TRANSIENT,
        ),
    ],
)
def test_the_exit_of_an_agent(exit, facts, outcome):
    assert judged("claude", exit, **facts)[0] is outcome


@pytest.mark.parametrize(
    ("code", "stderr", "outcome", "evidence"),
    [
        (0, SLURM.format("TIME LIMIT"), Local.FAILED, "Slurm: STEP 7.0"),
        (143, SLURM.format("JOB REQUEUE"), Local.STALLED, "Slurm: STEP 7.0"),
        (1, "srun: error: *** STEP 7.0 FAILED (Node failure) ***\n", Local.STALLED, "Slurm: STEP 7.0"),
        (1, NO_JOB.format("Socket timed out on send/recv operation"), Outcome.TRANSIENT, "Slurm: Unable"),
        (
            1,
            NO_JOB.format("Unable to contact slurm controller (connect failure)"),
            Outcome.TRANSIENT,
            "Slurm",
        ),
        (1, POLICY, Outcome.TRANSIENT, "Slurm: Unable"),
        (1, "srun: error: QOSMaxSubmitJobPerUserLimit\n" + POLICY, Outcome.TRANSIENT, "Slurm: Unable"),
        (1, "srun: error: QOSMaxWallDurationPerJobLimit\n" + POLICY, Outcome.FAILED, "Slurm: Unable"),
        (1, NO_JOB.format("Invalid partition name specified"), Outcome.FAILED, "Slurm: Unable"),
        (143, SLURM.format("PREEMPTION"), Local.STALLED, "Slurm: STEP 7.0"),
        (
            1,
            "bad input\nsrun: error: n1: task 0: Exited with exit code 1\n",
            Outcome.FAILED,
            "exited 1: bad input",
        ),
    ],
)
def test_the_exit_of_a_slurm_job(code, stderr, outcome, evidence):
    found, words = judged("command", exited(code), stderr=stderr, through_launcher=True)
    assert (found, words[: len(evidence)]) == (outcome, evidence)


def test_a_rule_that_would_take_for_ever_fails_its_unit_and_does_not_hold_up_the_run(monkeypatch):
    monkeypatch.setattr("fansup.engine.attempt.judge._SECONDS_FOR_RULES", 0.05)
    facts = ExitFacts(exit=exited(1), now=0, structured=False, stderr="a" * 60 + "!")
    rule = Rule(re.compile("(a+)+$"), Outcome.QUOTA, None)

    assert "a [[rule]] took too long" in judge(facts, load_registry()["command"].reader(), [rule]).evidence
