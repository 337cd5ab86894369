"""The loop. Each turn reads every child, asks the scheduler for one decision, and records it."""

import math
import signal
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from fansup.common.time import Now, format_duration
from fansup.core.commands import Command
from fansup.core.events import Event, Noticed, RunEnded, RunStarted
from fansup.core.overview import exit_code
from fansup.core.pools.doubts import Control
from fansup.core.scheduler import Idle, Open, Prepare, Start
from fansup.engine.attempt.launcher import Work
from fansup.engine.commands import Steering
from fansup.engine.reconcile import Roster
from fansup.engine.reporting.notify import LAST_WORDS, Notifier
from fansup.engine.reporting.outlook import Outlook
from fansup.engine.reporting.publisher import Publisher
from fansup.engine.run import Run, now
from fansup.engine.warnings import advice
from fansup.ipc.server import Server
from fansup.process import machine
from fansup.process.reaper import GRACE

POLL = 0.1
"""While children run. Their exits wake the loop at once; their output does not."""
TICK = 1.0
"""While none do. The wall clock may jump, as after a sleep."""
_OWNER_PATIENCE = 30.0


class Supervisor:
    def __init__(self, run: Run, tasks: TaskGroup, tell: Callable[[Event], None]) -> None:
        self._run, self._tasks, self._scheduler = run, tasks, run.scheduler
        self._news = anyio.Event()
        run.wake = lambda: self._news.set()
        self._roster = Roster(run)
        self._roster.populate(now())
        self._work = Work(run, self._roster, tasks)
        self._steering = Steering(run, self._roster, self._work)
        self._outlook = Outlook(run, now())
        self._notifier = Notifier(run, tasks)
        self._publisher = Publisher(run, self._outlook, self._notifier, tell)
        self._awake: machine.Awake | None = None
        self._signal: int | None = None

    async def supervise(self, ready: Callable[[], None]) -> int:
        """Run until nothing runs and no pool can go on. Returns the exit code."""
        run, options = self._run, self._run.options
        self._publisher.server = server = Server(run.folder.socket, run.units.values, self.execute, run.wake)
        self._tasks.start_soon(server.serve)
        await self._tasks.start(self._take_signals)
        if options.max_time is not None:
            self._tasks.start_soon(self._stop_in_time, options.max_time)
        ready()
        self._open()
        await self._loop(lambda at: self._should_leave(server, at))
        await self._leave()
        await server.flush()
        assert self._outlook.ended
        return self._outlook.ended[1]

    async def visit(self, command: Command) -> str:
        """Collect what has ended, carry out one command, and leave the living agents to go on."""
        self._scheduler.gate.closed = "no supervisor is running"
        following = self._work.following
        replied = False

        def settled(_: Now) -> bool:
            return not any(
                one.behind or one.attempt.intent or not one.child.is_alive() for one in following.values()
            )

        await self._loop(settled)
        self._tasks.start_soon(self._loop, lambda _: replied)
        try:
            reply = await self.execute(command)
        finally:
            replied = True
            await self._loop(settled)
            await self._leave()
        return reply

    async def execute(self, command: Command) -> str:
        try:
            reply = await self._steering.execute(command)
            self._run.emit(Noticed(reply, command=True))
            return reply
        finally:
            self._turn(now())
            self._publisher.publish(now(), urgent=True)
            self._run.wake()

    def _open(self) -> None:
        run, tally, scheduler = self._run, self._roster.tally, self._scheduler
        adopted = len(self._roster.adopted)
        self._work.begin(now())
        scheduler.probe(now())
        counts, settings = scheduler.queue.counts(), run.plan.layers.tunable()
        notices = advice(run.plan)
        if tally["changed"] and not run.options.rerun_changed:
            notices.append(Noticed("Changed units that have ended stay as they are. See --rerun-changed."))
        scheduler.events[:0] = [
            RunStarted(
                run.options.plan, counts, settings, tally["new"], tally["changed"], tally["gone"], adopted
            ),
            *notices,
        ]
        run.journal.put("vars", run.options.vars)
        self._publisher.publish(now(), urgent=True)
        if run.plan.settings.run.keep_awake and exit_code(run.units.values()) > 1:
            self._tasks.start_soon(self._stay_awake)

    async def _loop(self, done: Callable[[Now], bool]) -> None:
        while True:
            self._news = news = anyio.Event()
            until = self._turn(at := now())
            self._publisher.publish(at)
            if until > at.mono and done(at):
                return
            if until > (mono := now().mono):
                with anyio.move_on_after(until - mono):
                    await news.wait()
            else:
                await anyio.lowlevel.checkpoint()

    def _turn(self, at: Now) -> float:
        """Returns when the next turn is due."""
        run, work = self._run, self._work
        run.reaper.sweep(at.mono)
        work.poll(at)
        if shortage := run.disk_shortage():
            run.obstruct(shortage)
        match self._scheduler.decide(at := now()):
            case Open(phase):
                self._roster.opened(phase, at)
            case Prepare(unit):
                self._outlook.ended = None
                work.prepare(unit)
            case Start(unit, probe):
                self._outlook.ended = None
                work.start(unit, probe, at)
            case Control() as control:
                self._outlook.ended = None
                work.controls.start(control)
            case Idle(until, cause) if not self._roster.adopted:
                self._outlook.spend(cause, at)
                self._judge_the_end(at)
                if not any(following.behind for following in work.following.values()):
                    pause = POLL if work.following or run.unpublished else TICK
                    return max(min(until, run.reaper.due, at.mono + pause), at.mono + 1e-6)
        return -math.inf

    def _judge_the_end(self, at: Now) -> None:
        run, outlook = self._run, self._outlook
        if not self._scheduler.is_over(at):
            outlook.ended = None
        elif outlook.ended is None or run.scheduler.queue.moved:
            self._scheduler.wind_up()
            code = 128 + self._signal if self._signal else exit_code(run.units.values())
            first, outlook.ended = outlook.ended is None, (at, code)
            run.commit()
            if first and not run.options.visiting:
                seen = outlook.overview(at)
                seconds = at.wall - outlook.started.wall
                run.emit(RunEnded(seen.counts, code, seen.why, seconds, seen.tokens, seen.cost_usd))

    def _should_leave(self, server: Server, at: Now) -> bool:
        if self._outlook.ended is None:
            return False
        if not self._run.options.interactive or self._signal:
            return True
        if not server.had_owner:
            return at.mono > self._outlook.started.mono + _OWNER_PATIENCE
        return not server.has_owner or self._scheduler.gate.closed is not None

    async def _leave(self) -> None:
        run, since = self._run, now().mono
        if self._awake:
            self._awake.release()
        self._scheduler.gate.closed = self._scheduler.gate.closed or self._outlook.why(now())
        self._scheduler.wind_up()
        while self._notifier.pending and now().mono < since + LAST_WORDS:
            run.reaper.sweep(now().mono)
            await anyio.sleep(0.02)
        if self._notifier.pending:
            self._notifier.give_up()
        run.reaper.hurry(now().mono)
        while run.reaper.is_pending():
            run.reaper.sweep(now().mono)
            await anyio.sleep(0.02 if run.reaper.is_pending() else 0)
        self._publisher.publish(now(), urgent=True)

    async def _take_signals(self, *, task_status: anyio.abc.TaskStatus[None]) -> None:
        # SIGHUP is caught and not ignored, because children would inherit the ignoring.
        with anyio.open_signal_receiver(
            signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        ) as signals:
            task_status.started()
            async for number in signals:
                if number == signal.SIGINT and self._signal is None:
                    self._run.emit(Noticed(f"{self._steering.drain()} Press Ctrl-C again to end them."))
                    self._signal = number
                elif number in (signal.SIGINT, signal.SIGTERM):
                    self._run.emit(Noticed(self._steering.stop("stopped")))
                    self._signal = number
                self._run.wake()

    async def _stop_in_time(self, seconds: float) -> None:
        """Early enough that an agent which ignores TERM is still gone by then."""
        margin = min(GRACE + 1, seconds / 10)
        started, allowed = self._outlook.started, seconds - margin
        self._run.policy.deadline = started.mono + allowed
        while (left := allowed - max(now().mono - started.mono, now().wall - started.wall)) > 0:
            await anyio.sleep(min(left, TICK))
        self._run.reaper.grace = margin * GRACE / (GRACE + 1)
        self._steering.stop(f"--max-time {format_duration(seconds)} is up")
        self._run.wake()

    async def _stay_awake(self) -> None:
        self._awake = awake = machine.Awake()
        await anyio.sleep(0.5)
        if awake.works:
            self._run.emit(
                Noticed(f"{awake.program} keeps this machine from idle sleep. A closed lid still counts.")
            )
        elif "run.keep_awake" in self._run.plan.layers.sources and not self._outlook.ended:
            self._run.warn(f"run.keep_awake has no effect: {awake.program} does not work here.")
