"""The definitions in examples/agents, with the real programs. `make test-examples` installs and runs them."""

import json
import time
from pathlib import Path

import pytest

from fansup.simulator.replies import Answer, Shell, UsageLimit
from tests.editing.repository import Repository
from tests.real import clis
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

pytestmark = [pytest.mark.examples, pytest.mark.timeout(300)]
ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / ".agents" / "examples"
PROGRAMS = {
    "aider": INSTALLED / "aider/bin/aider",
    "pi": INSTALLED / "node_modules/.bin/pi",
    "kilo": INSTALLED / "node_modules/@kilocode/cli-linux-x64/bin/kilo",
}


def plan(project, agent, provider, more):
    Repository(project, {".git/info/exclude": ".aider*\n"})
    outside = project.path.parent / "outside"
    env = clis.environment("opencode", provider.url, outside)
    (outside / "bin" / agent).symlink_to(PROGRAMS[agent])
    models = {"providers": {"anthropic": {"baseUrl": provider.url}}}
    (outside / "home/.pi/agent").mkdir(parents=True)
    (outside / "home/.pi/agent/models.json").write_text(json.dumps(models))
    project.env |= {name.replace("OPENCODE_", "KILO_"): value for name, value in env.items()}
    project.env |= {
        "PI_OFFLINE": "1",
        "ANTHROPIC_API_BASE": provider.url,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    phase = f'[[phase]]\nname = "work"\nagent = "{agent}"\nmodel = "anthropic/claude-sonnet-4-5"\n'
    definitions = (ROOT / "examples/agents/agents.toml").read_text()
    project.plan(f'{phase}prompt = "Do the task."\nworktree = true\n{more}\n{definitions}')


@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_limit_is_read_and_a_failed_check_goes_back_into_the_conversation(project, agent):
    replies = [UsageLimit(time.time() + 9000)]
    with Provider(lambda request: replies[0] if len(replies) == 1 else replies.pop(0)) as provider:
        plan(project, agent, provider, 'check = "grep Second || { echo not-yet; false; }"\ncheck_retries = 1')
        project.run("--on-limit", "exit", code=75)
        assert [limit["kind"] for limit in project.status()["limits"]] == ["quota"]
        replies[:] = Answer("First try."), Answer("Second try.")
        project.run()

    last = provider.requests[-1]
    assert ("not-yet" in last.user_text, "First try." in json.dumps(last.body)) == (True, True)
    assert "Second try." in project.results()["work"]


def test_permissions_reach_kilo(project):
    with Provider(in_turn(Shell(f"touch {project.path}/ran"), Answer())) as provider:
        plan(project, "kilo", provider, 'permissions = "read"')
        project.run()

    assert "tools were denied" in project.units()["work"]["warning"]
    assert not (project.path / "ran").exists()
