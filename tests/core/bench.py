"""A scheduler that a test moves by hand."""

from random import Random

from fansup.core.events import EventQueue
from fansup.core.outcomes import Basis, LocalOutcome, LocalVerdict, Outcome, Verdict
from fansup.core.phases import PhaseState
from fansup.core.scheduler import CutOff, HealthCheck, Idle, Open, Scheduler, Start
from tests.core.simulation import EPOCH, at, policy
from tests.units import unit_with


class Bench:
    def __init__(
        self, names="abcdef", phases=None, unstructured=False, control=False, store=None, **settings
    ):
        settings = {"stagger": 0, "adaptive": False, "concurrency": 2, "reset_margin": 0, **settings}
        self.events = EventQueue()
        self.scheduler = Scheduler(
            policy(**settings),
            phases or [PhaseState("work", unstructured=unstructured, has_health_check=control)],
            self.events,
            Random(1),
            store,
            names[0] if store else "",
        )
        self.units = self.scheduler.units
        self.now = at(0)
        for name in names:
            self.add(name)

    def add(self, id, phase="work", **fields):
        self.scheduler.add(unit_with(id, phase, position=len(self.units), **fields), self.now)

    def wait(self, seconds):
        self.now = self.now._replace(mono=self.now.mono + seconds, wall=self.now.wall + seconds)
        return self

    def starts(self):
        """The ids of all that the gate lets through now, joined. A control is a #, and a cut-off a !."""
        started = ""
        while not isinstance(decision := self.scheduler.decide(self.now), Idle):
            if isinstance(decision, HealthCheck):
                started, self.control = started + "#", decision
            elif isinstance(decision, CutOff):
                started += "!" + "".join(decision.units)
            elif not isinstance(decision, Open):
                started += decision.unit.id
            if isinstance(decision, Start):
                self.scheduler.records.launched(decision.unit, decision.unit.target.agent, None)
        return started

    def end(self, id, outcome="done", evidence="words", resets_in=None, scope="account", basis=Basis.REPORT):
        resets_at = None if resets_in is None else self.now.wall + resets_in
        self.scheduler.ended(id, Verdict(Outcome(outcome), evidence, resets_at, scope, basis), self.now)

    def end_locally(self, id, outcome, evidence=""):
        self.scheduler.ended(id, LocalVerdict(LocalOutcome[outcome.upper()], evidence), self.now)

    def end_control(self, outcome):
        """None is a control that could not be run."""
        self.scheduler.health_check_ended(self.control, outcome and Verdict(Outcome(outcome)), self.now)

    def told(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def states(self):
        return " ".join(unit.state for unit in self.units.values())

    @property
    def why(self):
        return self.scheduler.overview(self.now).why

    @property
    def over(self):
        return not self.starts() and self.scheduler.is_over(self.now)

    @property
    def limits(self):
        return [
            (one.kind, one.active, one.resets_at and one.resets_at - EPOCH) for one in self.scheduler.trips
        ]
