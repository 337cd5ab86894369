"""The engine knows an agent only through the registry that it is given."""

import pytest

from fansup.agents.base import NOTHING, Adapter, Reader
from fansup.core.outcomes import Outcome, Verdict

pytestmark = pytest.mark.anyio
PLAN = '[[phase]]\nname = "work"\nagent = "{}"\nprogram = ["true"]\nprompt = "go"\nmodel = "m"\n'


class ParrotReader(Reader):
    def feed(self, line, now):
        self.result, self.conversation, self.worked = line.decode(), "talk", True
        if "bug" in self.result:
            raise ZeroDivisionError
        return ()

    def verdict(self, ending, rules=()):
        return Verdict(Outcome.QUOTA if ending.exit_code else Outcome.DONE)


class Parrot(Adapter):
    def __init__(self, name):
        self.name = name

    def arguments(self, call):
        return [call.conversation or "fresh"]

    def reader(self, earlier=NOTHING):
        return ParrotReader(earlier)


@pytest.fixture
def rig(rig):
    rig.agents |= {name: Parrot(name) for name in ("parrot", "myna")}
    return rig


async def test_a_new_agent_needs_only_its_adapter(rig, project):
    project.plan(PLAN.format("parrot"))
    rig.behave = lambda *_: (0, "{}")
    assert await rig.open().run() == "done"
    (attempt,) = rig.journal.attempts()
    assert (rig.journal.result("work"), attempt.agent, attempt.model, attempt.pool) == (
        "{}",
        "parrot",
        "m",
        "parrot",
    )


async def test_a_bug_in_an_adapter_fails_one_unit(rig, project):
    project.plan(PLAN.format("parrot") + 'for_each = ["a", "b"]')
    rig.behave = lambda *_: (0, "{bug}" if len(rig.spawned) == 1 else "{}")
    assert await rig.open().run() == "failed done"
    assert "ZeroDivisionError" in rig.units["work:a"].error


@pytest.mark.parametrize(("then", "argument"), [("parrot", "talk"), ("myna", "fresh")])
async def test_only_the_agent_that_began_a_conversation_resumes_it(rig, project, then, argument):
    project.plan(PLAN.format("parrot"))
    rig.behave = lambda *_: ((len(rig.spawned) == 1 and 1) or 0, "{}")
    assert await rig.open().run() == "interrupted"
    project.plan(PLAN.format(then))
    assert await rig.open().run() == "done"
    assert rig.journal.attempts()[-1].argv[-1] == argument
