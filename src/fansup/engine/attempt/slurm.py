"""What `srun` says when Slurm, and not the program that it launched, is why an attempt ended."""

import re

from fansup.core.outcomes import LocalOutcome, LocalVerdict, Outcome, Verdict

_ROUTINE = re.compile(
    r"^srun: (?:error: \S+: tasks? [\d,-]+: Exited with exit code \d+"
    r"|job \d+ (?:queued and waiting for|has been allocated) resources"
    r"|(?:\S+ )*Terminating (?:StepId=|job step )\S+)\r?\n?",
    re.MULTILINE,
)
_ENDED = re.compile(
    r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?(?:CANCELLED AT|FAILED) .*\*\*\*|srun: error: Node failure on \S+"
)
"""Slurm's line about a job that it ended itself. `srun` may exit 0 after printing one."""
_WORTH_RESTARTING = re.compile("node failure|preempt|requeue", re.IGNORECASE)
"""Slurm's other reasons are a time limit, which would be met again, and `scancel`, which somebody meant."""

_NOT_ACCEPTED = re.compile(
    r"^srun: (?:error|fatal): Unable to (?:allocate resources|confirm allocation|create step).*", re.MULTILINE
)
_LIMIT_NAME = re.compile(r"^srun: error: ((?:QOS|Assoc)\w+)\s*$", re.MULTILINE)
_WORTH_RESUBMITTING = re.compile(
    r"submit ?(?:job|limit)|socket timed out|contact slurm controller"
    r"|connect(?:ion)? (?:failure|refused|timed out)"
    r"|zero bytes were|communication|standby mode|temporarily|try again|too many jobs|maxjobcount",
    re.IGNORECASE,
)


def without_routine(stderr: str) -> str:
    """A program is judged by its last words, so the lines that `srun` adds after them are removed."""
    return _ROUTINE.sub("", stderr)


def slurm_verdict(stderr: str, exit_code: int) -> Verdict | LocalVerdict | None:
    if exit_code and (refusal := _NOT_ACCEPTED.search(stderr)):
        # The line about a policy is the same for a full queue and for a job that asks too much.
        named = _LIMIT_NAME.search(stderr)
        passing = _WORTH_RESUBMITTING.search(named[1] if named else refusal[0])
        evidence = f"Slurm: {refusal[0].split(': ', 2)[2].strip()}" + (f" ({named[1]})" if named else "")
        return Verdict(Outcome.TRANSIENT if passing else Outcome.FAILED, evidence)
    lines = [line for line in _ENDED.findall(stderr) if "non-zero exit code" not in line]
    if again := next(filter(_WORTH_RESTARTING.search, lines), None):
        return LocalVerdict(LocalOutcome.STALLED, f"Slurm: {again.strip('* ')}")
    return LocalVerdict(LocalOutcome.FAILED, f"Slurm: {lines[0].strip('* ')}") if lines else None
