"""Following one attempt: its output becomes news for the scheduler, and its silence a reason to end it."""

import re
from collections.abc import Iterable
from itertools import takewhile

from fansup.agents import ADAPTERS
from fansup.agents.base import AgentEvent, Answered, Ending, Metered, Refused, Retried, Returned, Spent
from fansup.common.text import one_line, plural
from fansup.common.time import Now
from fansup.core.model import Unit
from fansup.core.outcomes import ACCOUNT, Usage, Verdict
from fansup.engine.run import Run
from fansup.journal.rows import Attempt, Intent
from fansup.plan.job import Job
from fansup.process import output
from fansup.process.child import Exit

AFTER_RESULT = 25.0
"""An agent's hooks and background shells get this long to let it exit."""
AFTER_REFUSAL = 15.0
_JSON_LINE = re.compile(rb"^[ \t]*\[?\{.*", re.MULTILINE)
_SENTENCE = re.compile(rb"^[\x1b\w\[].{15,}", re.MULTILINE)
_GLANCE = 0.5


class Following:
    def __init__(self, run: Run, unit: Unit, attempt: Attempt, job: Job | None, now: Now) -> None:
        """`job` is None for an attempt that an earlier supervisor started."""
        self._run, self.unit, self.attempt, self.job = run, unit, attempt, job
        self.adopted = job is None
        self.child = run.child(unit.id, attempt.number)
        self._phase, self._adapter = run.plan.phases[unit.phase], ADAPTERS[attempt.agent]
        earlier = run.journal.attempts(unit.id) if attempt.number > 1 else []
        self._earlier = [other for other in earlier if other.number < attempt.number]
        same = [
            other for other in self._earlier if attempt.continues and other.conversation == attempt.continues
        ]
        self.reader = self._adapter.reader(Spent(sum(other.tokens for other in same), _cost(same)))
        self._stdout = output.Lines(self.child.stdout, _JSON_LINE)
        self._stderr = output.Lines(self.child.stderr, _SENTENCE)
        self.refusal: Verdict | None = None
        """A limit that it met on its own model, with no answer since."""
        self.turned_away: Verdict | None = None
        """Any refusal that the gateway passed to it, with no answer since."""
        self._answering = False
        """The model's latest answer may have more parts. After a tool's result, the next is a new request."""
        self._held = 0
        """How many of its requests wait in the gateway."""
        # What it printed before its adoption is history, and only its latest state counts.
        self._catching_up = self.adopted and self._adapter.structured
        self._usage: Usage | None = None
        self._started = self.heard_at = self._glanced_at = now.mono
        self.printed = 0

    @property
    def behind(self) -> bool:
        return self._stdout.behind or self._stderr.behind

    def poll(self, now: Now) -> Exit | None:
        """Take in what it has printed. Returns its exit once all of that is read."""
        exit = self.child.poll(now.mono)
        if self._adapter.structured:
            self._read(now, whole=exit is not None)
            printed = self._stdout.size + self._stderr.size
        else:
            printed = output.size(self.child.stdout) + output.size(self.child.stderr)
            self._glance(printed, now)
        if printed != self.printed:
            self.printed, self.heard_at = printed, now.mono
        if exit is None and not self._catching_up and (intent := self.attempt.intent or self._overdue(now)):
            self.end(intent, now)
        if self.behind:
            return None
        if exit and self._adapter.structured:
            self._read_last_words(now)
        return exit

    def _read_last_words(self, now: Now) -> None:
        """Only events are followed, so that a flood passes quickly. Plain text after the last one counts."""
        lines = output.tail(self.child.stdout).encode().split(b"\n")[self._stdout.size > output.TAIL :]
        for line in reversed(list(takewhile(lambda line: not _JSON_LINE.match(line), reversed(lines)))):
            self.reader.feed(line, now.wall)

    def _read(self, now: Now, whole: bool) -> None:
        fed = False
        for lines, feed in (self._stdout, self.reader.feed), (self._stderr, self.reader.feed_stderr):
            for line in lines.read(whole):
                fed = True
                for event in feed(line, now.wall):
                    self.react(event, now)
        if self._catching_up and not self.behind:
            self._catching_up, fed = False, True
            if self._usage:
                self.react(Metered(self._usage), now)
            if self.refusal:
                self.react(Refused(self.refusal), now)
        if fed and not self._catching_up:
            self._account()

    def _glance(self, printed: int, now: Now) -> None:
        """A plain command's last line is the best that can be shown of what it is doing."""
        if printed and self.heard_at >= self._glanced_at and now.mono > self._glanced_at + _GLANCE:
            self._glanced_at = now.mono
            text = output.tail(self.child.stdout, 400).strip() or output.tail(self.child.stderr, 400).strip()
            self._show(one_line(re.split(r"[\r\n]", text)[-1], 200))

    def react(self, event: AgentEvent, now: Now) -> None:
        scheduler, id, live = self._run.scheduler, self.unit.id, not self._catching_up
        match event:
            case Answered():
                self.refusal = self.turned_away = None
                if live:
                    scheduler.answered(id, now, new_request=not self._answering)
                self._answering = True
            case Returned():
                self._answering = False
            case Refused(verdict):
                own = verdict.scope in (ACCOUNT, self.unit.family, self._adapter.family(self.reader.model))
                self.refusal = verdict if own else self.refusal
                if live:
                    scheduler.refused(id, verdict, now, own)
            case Metered(usage):
                self._usage = usage
                if live:
                    scheduler.metered(id, usage, now)
            case Retried(outcome) if live:
                self._answering = False
                self._run.note(outcome, self.unit, now.wall)
                scheduler.retried(id, outcome, now)

    def hold(self, held: bool, now: Now) -> None:
        """One of its requests begins or stops waiting in the gateway. That is no silence of its own."""
        self._held, self.heard_at = max(0, self._held + (1 if held else -1)), now.mono
        self._show(self.reader.activity)

    def _show(self, activity: str) -> None:
        if not self.attempt.intent:
            waiting = f"{plural(self._held, 'request')} waiting in the gateway"
            self.unit.activity = waiting if self._held else activity
        self._run.touch(self.unit)

    def _account(self) -> None:
        run, unit, attempt, reader = self._run, self.unit, self.attempt, self.reader
        attempt.tokens, attempt.tool_calls, attempt.cost_usd = (
            reader.tokens,
            reader.tool_calls,
            reader.cost_usd,
        )
        attempt.conversation = reader.conversation or attempt.continues
        attempts = [*self._earlier, attempt]
        tokens, cost = sum(one.tokens for one in attempts), _cost(attempts)
        run.tokens += tokens - unit.tokens
        if cost is not None:
            run.reports_cost = True
            run.scheduler.spend(cost - (unit.cost_usd or 0))
        unit.tokens, unit.cost_usd, unit.tool_calls = tokens, cost, sum(one.tool_calls for one in attempts)
        unit.conversation = attempt.conversation
        unit.resumable |= reader.worked
        unit.warning = "; ".join(reader.warnings) or unit.warning
        if reader.worked and attempt.continues:
            unit.feedback = None
        self._show(reader.activity)

    def _overdue(self, now: Now) -> Intent | None:
        timeout, idle_timeout = self._phase.spec.timeout, self._phase.idle_timeout
        silence = 0 if self._held else now.mono - self.heard_at
        too_long = bool(timeout and now.mono - self._started > timeout)
        too_quiet = bool(idle_timeout and silence > idle_timeout)
        if self.reader.finished and (too_long or too_quiet or silence > AFTER_RESULT):
            return Intent.REAP
        if self.refusal and (too_long or too_quiet or silence > AFTER_REFUSAL):
            return Intent.REFUSED
        return Intent.TIMEOUT if too_long else Intent.IDLE if too_quiet else None

    def intend(self, intent: Intent) -> None:
        """Note why it is to be ended. The user's cancel outranks any reason of ours."""
        if self.attempt.intent is None or intent is Intent.CANCEL:
            self.attempt.intent, self.unit.activity = intent, f"ending ({intent})"
            self._run.journal.put_attempt(self.attempt)
            self._run.touch(self.unit)

    def end(self, intent: Intent, now: Now) -> None:
        if self.attempt.intent is not intent:
            self.intend(intent)
            # Record first: after a crash, only the journal can tell a timeout from a shutdown.
            self._run.commit()
        self.child.end(now.mono)

    def ending(self, exit: Exit, code: int, now: Now) -> Ending:
        stdout, stderr = (
            output.tail(path) if self.printed else "" for path in (self.child.stdout, self.child.stderr)
        )
        return Ending(code, stdout, stderr, exit.at if exit.code is not None else now.wall)


def _cost(attempts: Iterable[Attempt]) -> float | None:
    costs = [attempt.cost_usd for attempt in attempts if attempt.cost_usd is not None]
    return round(sum(costs), 8) if costs else None
