"""What an attempt's exit means for its unit.

The exit code cannot tell a stop from a failure, so this weighs the agent's words against the signals that
the wrapper saw and the intent in the journal. A finished answer always counts, however the process ended.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from fansup.common.time import Now, format_duration
from fansup.core.outcomes import Outcome, Verdict
from fansup.engine.attempt.monitor import Following
from fansup.engine.run import Run
from fansup.journal.rows import Intent
from fansup.process.child import Exit

_CANNOT_FORK = re.compile(r"Cannot fork|fork: (retry: )?Resource temporarily unavailable|spawn \S* ?EAGAIN")
_SIGNALLED = (129, 130, 137, 143)
NO_PROCESSES = "the limit on processes or files is reached (see ulimit -a)"


class Fate(Enum):
    """Endings that say nothing of the provider."""

    NEVER_BEGAN = auto()
    STARVED = auto()
    CONVERSATION_GONE = auto()
    INTERRUPTED = auto()
    CANCELLED = auto()
    TIMED_OUT = auto()
    STALLED = auto()
    REJECTED = auto()
    """The agent succeeded, and its answer or its work was not accepted."""
    TO_MEND = auto()


@dataclass(frozen=True)
class Mishap:
    fate: Fate
    evidence: str = ""

    @property
    def outcome(self) -> str:
        """As the journal records it."""
        if self.fate in (Fate.TIMED_OUT, Fate.REJECTED, Fate.TO_MEND):
            return Outcome.FAILED
        if self.fate is Fate.STALLED:
            return Outcome.TRANSIENT
        return "cancelled" if self.fate is Fate.CANCELLED else "interrupted"


def judge(run: Run, following: Following, exit: Exit, now: Now) -> Verdict | Mishap:
    attempt, reader, intent = following.attempt, following.reader, following.attempt.intent
    cut = exit.code is None or exit.signalled
    unwatched = following.adopted and exit.at < run.began
    if cut and not intent and exit.code == 0 and not (unwatched or run.stopping):
        cut = False  # A script that ends its helpers with `kill 0` signals its wrapper too.
    code = 0 if (cut or intent) and reader.finished else 143 if cut or exit.code is None else exit.code
    ending = following.ending(exit, code, now)
    if run.plan.phases[following.unit.phase].spec.launcher:
        if not (cut or intent or reader.finished) and (line := ended_job(ending.stderr)):
            return Mishap(Fate.STALLED if deserves_retry(line) else Fate.REJECTED, f"Slurm: {line}")
        ending = replace(ending, stderr=without_routine(ending.stderr))
    verdict = reader.verdict(ending, run.rules)
    # A signal that reached the agent alone shows only in its exit code.
    cut |= attempt.agent != "command" and code in _SIGNALLED and verdict.outcome is Outcome.FAILED
    if verdict.outcome is Outcome.DONE and (reader.finished or not cut):
        return verdict
    if intent is Intent.CANCEL:
        return Mishap(Fate.CANCELLED)
    if unwatched and attempt.route and verdict.outcome is Outcome.TRANSIENT:
        return Mishap(Fate.INTERRUPTED, "it gave up while the gateway was down")
    if not cut or reader.finished:
        if verdict.outcome is not Outcome.FAILED or intent is Intent.REAP:
            return verdict
        if not cut and not intent:
            if following.turned_away:
                return following.turned_away
            if attempt.continues and reader.conversation_gone(ending):
                return Mishap(Fate.CONVERSATION_GONE, verdict.evidence)
            if shortage := run.disk_shortage(attempt.cwd):
                return Mishap(Fate.STARVED, shortage)
            if _CANNOT_FORK.search(verdict.evidence):
                run.obstruct(NO_PROCESSES)
                return Verdict(Outcome.TRANSIENT, verdict.evidence)
            if attempt.agent == "command" and verdict.evidence:
                return replace(verdict, evidence=f"exited {code}: {verdict.evidence}")
            return verdict
    return _cut_off(run, following, exit)


def _cut_off(run: Run, following: Following, exit: Exit) -> Verdict | Mishap:
    phase, intent = run.plan.phases[following.unit.phase], following.attempt.intent
    if intent is Intent.TIMEOUT:
        return Mishap(Fate.TIMED_OUT, f"timed out after {format_duration(phase.spec.timeout or 0)}")
    if intent is Intent.IDLE:
        return Mishap(Fate.STALLED, f"printed nothing for {format_duration(phase.idle_timeout)}")
    if following.refusal:
        return following.refusal
    if intent or run.stopping:
        return Mishap(Fate.INTERRUPTED, "stopped")
    if following.adopted:
        if exit.code is None and not following.child.began:
            return Mishap(Fate.NEVER_BEGAN)
        return Mishap(Fate.INTERRUPTED, "lost in a crash or a shutdown")
    if shortage := run.disk_shortage(following.attempt.cwd):
        return Mishap(Fate.STARVED, shortage)
    if exit.starved and not following.printed:
        return Mishap(Fate.STARVED, NO_PROCESSES)
    return Mishap(Fate.STALLED, "its output could not be kept" if exit.starved else "ended by a signal")


_ROUTINE = re.compile(
    r"^srun: (?:error: \S+: tasks? [\d,-]+: Exited with exit code \d+"
    r"|job \d+ (?:queued and waiting for|has been allocated) resources"
    r"|(?:\S+ )*Terminating (?:StepId=|job step )\S+)\r?\n?",
    re.MULTILINE,
)
_ENDED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT .*\*\*\*|srun: error: Node failure on \S+")
_NOT_ITS_FAULT = re.compile("node failure|preemption", re.IGNORECASE)


def without_routine(stderr: str) -> str:
    """A program is judged by its last words, and `srun` often has the last word."""
    return _ROUTINE.sub("", stderr)


def ended_job(stderr: str) -> str | None:
    """Slurm's line on a job that it ended itself. `srun` may exit 0 after one."""
    line = _ENDED.search(stderr)
    return line[0].strip("* ") if line else None


def deserves_retry(line: str) -> bool:
    """A time limit or a `scancel` would only be met again, or was meant."""
    return bool(_NOT_ITS_FAULT.search(line))
