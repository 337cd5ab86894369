import json
import shlex
import subprocess

from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer
from tests.project import FANSUP


def test_a_first_plan_runs_as_it_is_over_the_projects_own_language(project):
    project.write("bin/claude", f'#!/bin/sh\nexec {shlex.join(AGENT)} "$@"\n', executable=True)
    for name in "main.go", "cmd/serve.go", "tool.py":
        project.write(name, "")
    assert "Next: fansup check plan.toml" in project.fansup("init").stdout
    with Provider(lambda request: Answer(request.user_text)) as provider:
        assert "Warning" not in project.run(env={"ANTHROPIC_BASE_URL": provider.url})
    assert [
        request.user_text.split()[1] for request in sorted(provider.requests, key=lambda r: r.user_text)
    ] == [
        "cmd/serve.go.",
        "main.go.",
    ]


def test_init_takes_the_agent_that_is_there_and_overwrites_nothing(project):
    env = {"PATH": str(project.path / "bin")}
    assert "fansup demo" in project.fansup("init", code=2, env=env).stderr
    project.write("bin/gemini", "#!/bin/sh\n", executable=True)
    assert "check 'my plan.toml'" in project.fansup("init", "my plan.toml", env=env).stdout
    assert "command: gemini" in project.fansup("check", "my plan.toml", env=env).stdout
    assert "already there" in project.fansup("init", "my plan.toml", "--agent", "codex", code=2).stderr
    assert 'agent = "gemini"' in project.lines("my plan.toml")


def test_the_json_schema_describes_each_key_and_allows_no_other(project):
    tables = json.loads(project.fansup("schema").stdout)["properties"]
    phase = tables["phase"]["items"]
    _, for_each = phase["properties"]["for_each"]["anyOf"]
    assert phase["required"] == ["name"]
    assert "list" in for_each["properties"]
    assert tables["run"]["properties"]["stagger"]["default"] == 0.2
    for table in phase, for_each, tables["rule"]["items"], tables["run"], tables["limits"]:
        assert table["additionalProperties"] is False
        assert all(key["description"] for key in table["properties"].values())


def test_bash_completes_commands_options_and_choices(project):
    script = """
        eval "$(fansup completion bash)"
        try() {
            COMP_WORDS=(fansup "$@") COMP_CWORD=$# COMPREPLY=()
            _fansup_completion fansup
            echo $COMPREPLY
        }
        try res; try run --rer; try map --agent ge
    """
    (project.path / "bin").mkdir()
    (project.path / "bin/fansup").symlink_to(FANSUP)
    done = subprocess.run(
        ["bash", "-c", script], env=project.env, capture_output=True, text=True, timeout=100
    )
    assert done.stdout.split() == ["results", "--rerun-changed", "gemini"]
