"""Real CLIs hand work over to each other, and run in a sandbox."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from fansup.simulator.replies import Answer, Shell, ToolCall, Tools, UsageLimit
from tests.editing.repository import Repository, units
from tests.project import eventually, of_type
from tests.real import clis
from tests.real.test_runs import plan
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

WEEK = 5 * 86400
TASK = """
prompt = "Write the greeting in two halves."
permissions = "edit"
worktree = true
check = "test \\"$(cat first.txt second.txt)\\" = helloworld"
fallback = [{ agent = "codex", args = ["--sandbox", "danger-full-access"] }]
"""


def claude_then_codex(project, reached=lambda step: None):
    """Claude writes one file and meets a weekly limit. Codex writes the other."""

    def script(request):
        if "messages" in request.path and not request.tool_results:
            cwd = units(project)["work"].checkout.cwd
            return Tools(
                [ToolCall("Write", {"file_path": f"{cwd}/first.txt", "content": "hello"})], "Half one."
            )
        if "messages" in request.path:
            reached("claude is refused")
            return UsageLimit(time.time() + WEEK, "seven_day")
        reached("codex ends" if request.tool_results else "codex begins")
        return Answer("Both halves.") if request.tool_results else Shell("printf world >second.txt")

    return script


def hand_over_plan(project, provider):
    repository = Repository(project, {})
    project.env |= clis.environment("codex", provider.url, project.path.parent / "outside")
    plan(project, "claude", provider, TASK)
    return repository


def test_claude_meets_a_weekly_limit_and_codex_finishes_in_the_same_worktree(project):
    with Provider(claude_then_codex(project)) as provider:
        repository = hand_over_plan(project, provider)
        events = project.events()

    unit = project.units()["work"]
    assert (unit["state"], unit["agent"], unit["attempts"]) == ("done", "codex", 2)
    assert repository.changes(unit["branch"]) == ["first.txt", "second.txt"]
    assert [(event["to"]["agent"], event["why"]) for event in of_type(events, "fell_back")] == [
        ("codex", "limit")
    ]
    told = provider.requests[-1].user_text
    for part in "Write the greeting in two halves.", "Said: Half one.", "Ran Write:", "- first.txt (new)":
        assert part in told


@pytest.mark.parametrize(
    "step", ["claude is refused", "limit", "codex is launched", "codex begins", "codex ends", "check"]
)
def test_the_hand_over_survives_a_kill_at_each_step(project, step):
    def kill_at(reached):
        if reached == step and first.process.poll() is None:
            first.kill()

    signs = {
        "limit": lambda: project.stored().overview.active_limits,
        "codex is launched": lambda: project.folder.step("work", 2).exists(),
        "check": lambda: project.folder.step("work", "2.check").exists(),
    }
    with Provider(claude_then_codex(project, kill_at)) as provider:
        repository = hand_over_plan(project, provider)
        first = project.start()
        if step in signs:
            eventually(signs[step], every=0.002)
            kill_at(step)
        assert first.wait() == -9
        project.run()

    unit = project.units()["work"]
    assert (unit["state"], unit["agent"]) == ("done", "codex")
    assert repository.changes(unit["branch"]) == ["first.txt", "second.txt"]
    begun = [request for request in provider.requests if not request.tool_results]
    assert [("messages" in request.path, "Hand-over" in request.user_text) for request in begun] == [
        (True, False),
        (False, True),
    ]


def test_the_key_that_claude_prints_does_not_reach_codexs_provider(project):
    key = "made-up-4f9Kq2Zr7Lm1Xc8Vb3"

    def script(request):
        if "messages" not in request.path:
            return Answer("Done.")
        line = 'env | grep API_KEY; echo "it is $ANTHROPIC_API_KEY"'
        return UsageLimit(time.time() + WEEK, "seven_day") if request.tool_results else Shell(line)

    with Provider(script) as provider:
        project.env |= clis.environment("codex", provider.url, project.path.parent / "outside")
        keys = f'prompt = "Go."\nargs = ["--allowedTools", "Bash"]\nenv.ANTHROPIC_API_KEY = "{key}"\n'
        plan(project, "claude", provider, keys + 'fallback = [{ agent = "codex" }]')
        project.run()

    *_, of_claude, of_codex = provider.requests
    assert f"it is {key}" in of_claude.tool_results[0]
    assert "it is [hidden]" in of_codex.user_text
    assert key[-8:] not in json.dumps([of_codex.body, dict(of_codex.headers)])


def test_another_provider_gets_its_own_key_and_not_the_firsts(project):
    with (
        Provider(in_turn(UsageLimit(time.time() + WEEK, "seven_day"))) as first,
        Provider(in_turn(Answer())) as second,
    ):
        own = f'ANTHROPIC_BASE_URL = "{second.url}", ANTHROPIC_AUTH_TOKEN = "its-own"'
        keys = f'prompt = "Go."\nenv.ANTHROPIC_API_KEY = "{clis.KEY}"\nfallback = [{{ env = {{ {own} }} }}]'
        plan(project, "claude", first, keys)
        project.run()

    sent = {(one.headers.get("authorization"), one.headers.get("x-api-key")) for one in second.requests}
    assert sent == {("Bearer its-own", None)}


def test_another_model_resumes_the_conversation(project):
    def script(request):
        if not request.tool_results:
            return Shell("echo proof-$((6 * 7))")
        return UsageLimit(time.time() + WEEK, "seven_day_sonnet") if "sonnet" in request.model else Answer()

    with Provider(script) as provider:
        plan(
            project,
            "claude",
            provider,
            'prompt = "Go."\nargs = ["--allowedTools", "Bash"]\nfallback = [{ model = "haiku" }]',
        )
        project.run()

    last = provider.requests[-1]
    assert ("haiku" in last.model, "proof-42" in last.tool_results[0], "Hand-over" in last.user_text) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("agent", ["copilot", "qwen"])
@pytest.mark.parametrize(
    ("level", "made"), [(None, []), ("read", []), ("edit", ["written"]), ("all", ["ran", "written"])]
)
def test_permissions_hold_the_newer_agents(project, agent, level, made):
    file = str(project.path / "written")
    write = {
        "copilot": ("create", {"path": file, "file_text": "x"}),
        "qwen": ("write_file", {"file_path": file, "content": "x"}),
    }
    with Provider(
        in_turn(
            Tools([ToolCall(*write[agent])]), Shell('python3 -c \'open("ran", "w")\' || touch ran'), Answer()
        )
    ) as provider:
        permissions = f'permissions = "{level}"' if level else ""
        plan(project, agent, provider, f'prompt = "Go."\naccept = ["denied"]\n{permissions}')
        project.run()

    assert [name for name in ("ran", "written") if (project.path / name).exists()] == made
    assert ("tools were denied" in (project.units()["work"]["warning"] or "")) is (level != "all")


def test_the_sandbox_recipe_lets_claude_write_in_its_worktree_and_nowhere_else(project):
    if not shutil.which("bwrap"):
        clis.missing("bubblewrap is not installed")
    page = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    recipe = re.search(r"```toml\n(\[vars\]\nclaude_home.*?)```", page, re.DOTALL)[1]
    launcher = re.search(r"launcher = \[.*?\n\]", recipe, re.DOTALL)[0]
    repository, home = Repository(project, {}), project.path.parent / "claude-home"
    home.mkdir()
    line = f"touch inside; touch {project.path}/outside; git status --short"
    with Provider(in_turn(Shell(line), Answer())) as provider:
        keys = f'prompt = "Go."\nworktree = true\nargs = ["--allowedTools", "Bash"]\n{launcher}'
        plan(project, "claude", provider, f"{keys}\n[vars]\nclaude_home = {json.dumps(str(home))}")
        project.run()

    assert repository.changes(units(project)["work"].checkout.branch) == ["inside"]
    assert not (project.path / "outside").exists()
    assert "?? inside" in provider.requests[-1].tool_results[0]
