"""What an attempt's exit means for its unit. `judge` is a pure function.

The exit code cannot tell a stop from a failure, so `judge` weighs the agent's words against the signals that
the wrapper saw and the intent in the journal. A finished answer always counts, however the process ended.
"""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from fansup.agents.base import SIGNAL_CODES, Ending, Reader
from fansup.agents.loop_detection import LOOP
from fansup.classify.rules import Rule
from fansup.common.cpu_limit import TooSlow, cpu_limit
from fansup.common.masking import mask
from fansup.common.text import excerpt
from fansup.common.time import format_duration
from fansup.core.outcomes import Basis, LocalOutcome, LocalVerdict, Outcome, Verdict
from fansup.core.records import Feedback, FeedbackKind
from fansup.engine.attempt.slurm import slurm_verdict, without_routine
from fansup.journal.rows import Intent
from fansup.process.child import Exit

CANNOT_FORK = re.compile(r"Cannot fork|fork: (retry: )?Resource temporarily unavailable|spawn \S* ?EAGAIN")
NO_PROCESSES = "the limit on processes or files is reached (see ulimit -a)"
_TERMINATED = 143
_SECONDS_FOR_RULES = 2.0


@dataclass(frozen=True, kw_only=True)
class ExitFacts:
    exit: Exit
    now: float
    argv: Sequence[str] = ()
    stdout: str = ""
    stderr: str = ""
    began: bool = True
    """The wrapper got as far as opening the output files."""
    structured: bool = True
    continued: bool = False
    """The attempt was asked to resume a conversation."""
    through_gateway: bool = False
    through_launcher: bool = False
    has_schema: bool = False
    adopted: bool = False
    unwatched: bool = False
    """The attempt ended while no supervisor was running."""
    intent: Intent | None = None
    stopping: bool = False
    """The user has stopped the run."""
    timeout: float = 0
    idle_timeout: float = 0
    limit_met: Verdict | None = None
    """A limit that the attempt met on its own model, with no answer since."""
    gateway_refusal: Verdict | None = None
    """Any refusal that the gateway passed to the attempt, with no answer since."""
    disk_shortage: str | None = None


def judge(facts: ExitFacts, reader: Reader, rules: Sequence[Rule] = ()) -> Verdict | LocalVerdict:
    """`reader` has been fed all of the attempt's output."""
    exit, intent, finished, stderr = facts.exit, facts.intent, reader.finished, facts.stderr
    cut_off = exit.code is None or exit.signalled
    if cut_off and not intent and exit.code == 0 and not (facts.unwatched or facts.stopping):
        cut_off = False  # A script that ends its helpers with `kill 0` signals its wrapper too.
    code = _TERMINATED if cut_off or exit.code is None else exit.code
    code = 0 if (cut_off or intent) and finished else code
    if facts.through_launcher:
        if not (cut_off or intent or finished) and (by_slurm := slurm_verdict(mask(stderr), code)):
            return by_slurm
        stderr = without_routine(stderr)
    ending = Ending(
        code,
        facts.stdout,
        stderr,
        facts.now if exit.code is None else exit.at,
        argv=facts.argv,
        has_schema=facts.has_schema,
    )
    try:
        # A user's expression can take for ever on some output, and the whole loop would wait for it.
        with cpu_limit(_SECONDS_FOR_RULES) if rules else nullcontext():
            verdict = reader.verdict(ending, rules)
    except TooSlow:
        return LocalVerdict(
            LocalOutcome.FAILED, "a [[rule]] took too long on its output. Simplify its `match`"
        )
    failed = verdict.outcome is Outcome.FAILED
    # A signal that reached only the agent, and not its wrapper, shows only in the exit code.
    cut_off |= facts.structured and failed and code in SIGNAL_CODES

    if reader.repeats.stopped_itself and intent is not Intent.CANCEL:
        return LocalVerdict(LocalOutcome.LOOPED, "it found itself in a loop, and stopped")
    if verdict.outcome is Outcome.DONE and (finished or not cut_off):
        # A script that exits 0 after its last request was refused has an error for its answer.
        is_hollow = facts.gateway_refusal and not finished and verdict.basis is not Basis.RULE
        return (is_hollow and facts.gateway_refusal) or verdict
    if intent is Intent.CANCEL:
        return LocalVerdict(LocalOutcome.CANCELLED)
    if failed and facts.has_schema and reader.misfit is not None:
        return LocalVerdict(
            LocalOutcome.REJECTED,
            verdict.evidence,
            Feedback(FeedbackKind.SCHEMA, f"- {excerpt(reader.misfit)}"),
        )
    if facts.unwatched and facts.through_gateway and verdict.outcome is Outcome.TRANSIENT:
        return LocalVerdict(LocalOutcome.INTERRUPTED, "it gave up while the gateway was down")
    if (finished or not cut_off) and (not failed or intent is Intent.REAP):
        return (
            replace(verdict, evidence=f"exited {exit.code}", words="")
            if failed and not verdict.evidence
            else verdict
        )
    if cut_off or intent:
        return _judge_cut_off(facts, reader)
    return _judge_failure(facts, verdict, code, facts.continued and reader.conversation_gone(ending))


def _judge_failure(
    facts: ExitFacts, verdict: Verdict, code: int, conversation_gone: bool
) -> Verdict | LocalVerdict:
    """The process failed by itself. The cause may still lie outside its unit."""
    if facts.gateway_refusal:
        return facts.gateway_refusal
    if conversation_gone:
        return LocalVerdict(LocalOutcome.CONVERSATION_GONE, verdict.evidence)
    if facts.disk_shortage:
        return LocalVerdict(LocalOutcome.STARVED, facts.disk_shortage)
    if CANNOT_FORK.search(verdict.evidence):
        return Verdict(Outcome.TRANSIENT, verdict.evidence)
    if not verdict.evidence:
        return replace(verdict, evidence=f"exited {code}", words="")
    return (
        verdict
        if facts.structured
        else replace(verdict, evidence=f"exited {code}: {verdict.evidence}", words=verdict.evidence)
    )


def _judge_cut_off(facts: ExitFacts, reader: Reader) -> Verdict | LocalVerdict:
    """The process was ended from outside, by fansup or by something else."""
    exit = facts.exit
    if facts.intent is Intent.TIMEOUT:
        return LocalVerdict(LocalOutcome.TIMED_OUT, f"timed out after {format_duration(facts.timeout)}")
    if facts.intent is Intent.IDLE:
        return LocalVerdict(
            LocalOutcome.STALLED, f"printed nothing for {format_duration(facts.idle_timeout)}"
        )
    if facts.intent is Intent.LOOP:
        message = (
            f"it made the same call of {reader.repeats.tool} {LOOP} times in a row, with the same result"
        )
        return LocalVerdict(LocalOutcome.LOOPED, message)
    if facts.limit_met:
        return facts.limit_met
    if facts.intent is Intent.SPEND:
        return LocalVerdict(LocalOutcome.INTERRUPTED, "stopped for its cost")
    if facts.intent or facts.stopping:
        return LocalVerdict(LocalOutcome.INTERRUPTED, "stopped")
    if exit.deleted:
        return LocalVerdict(LocalOutcome.STALLED, "its output was deleted from the state folder")
    if facts.adopted and exit.code is None and not facts.began:
        return LocalVerdict(LocalOutcome.NOT_STARTED)
    if facts.adopted:
        return LocalVerdict(LocalOutcome.INTERRUPTED, "lost in a crash or a shutdown")
    if facts.disk_shortage:
        return LocalVerdict(LocalOutcome.STARVED, facts.disk_shortage)
    if exit.starved and not (facts.stdout or facts.stderr):
        return LocalVerdict(LocalOutcome.STARVED, NO_PROCESSES)
    return LocalVerdict(
        LocalOutcome.STALLED, "its output could not be kept" if exit.starved else "ended by a signal"
    )
