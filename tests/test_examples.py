import shlex

import pytest

from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer
from tests import examples


@pytest.fixture
def with_claude(project):
    """Runs the plan as it is written, with the simulated agent on PATH as `claude`."""
    project.write("bin/claude", f'#!/bin/sh\nexec {shlex.join(AGENT)} "$@"\n', executable=True)
    return lambda provider, *args: project.run("--stagger=0", *args, env={"ANTHROPIC_BASE_URL": provider.url})


def test_review_summarises_the_findings_that_were_confirmed(project, with_claude):
    examples.copy("review", project)
    with Provider(examples.reviewer) as provider:
        log = with_claude(provider)
    assert "Warning" not in log
    assert len(provider.requests) == 3 + 4 + 1
    assert project.lines("out/summary.md") == examples.CONFIRMED


def test_tasks_each_get_their_own_prompt_and_model(project, with_claude):
    examples.copy("tasks", project)
    with Provider(lambda request: Answer(f"{request.model}\n{request.user_text}")) as provider:
        log = with_claude(provider, "--var", "language=Go")
    assert "Warning" not in log
    for task, model in {"glossary": "haiku", "workflow": "sonnet", "design": "opus"}.items():
        asked, *prompt = project.lines(f"out/{task}.md")
        assert model in asked
        assert prompt == [
            line.replace("{{ vars.language }}", "Go") for line in project.lines(f"prompts/{task}.md")
        ]


def test_csv_labels_the_parts_that_are_in_stock(project):
    examples.copy("csv", project)
    assert "Warning" not in project.run("--stagger=0")
    assert sorted(path.name for path in (project.path / "out").iterdir()) == ["007.txt", "012.txt", "104.txt"]
    assert project.lines("out/007.txt") == ["007", "Bolt, M6 × 20, shelf A1"]
    assert project.lines("out/012.txt") == ["012", 'Washer 1/4", shelf A2']
