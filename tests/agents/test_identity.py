"""Which of Claude's settings tell one account from another."""

import json

import pytest

from fansup.agents.account_identity import identity_of
from fansup.core.accounts.account import Identity
from tests.agents.endings import ADAPTERS

OTHER = {"env": {"ANTHROPIC_BASE_URL": "https://other.example/api", "ANTHROPIC_AUTH_TOKEN": "theirs"}}
FILES = ("home/.claude/settings.json", "a/.claude/settings.json", "a/.claude/settings.local.json")


@pytest.fixture
def identity(tmp_path):
    def identity(files=None, args=(), project="a", **env):
        for name, settings in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(settings if isinstance(settings, str) else json.dumps(settings))
        env = {"HOME": str(tmp_path / "home"), "ANTHROPIC_API_KEY": "key", **env}
        return identity_of(ADAPTERS["claude"], "claude", env, args, str(tmp_path / project))

    return identity


@pytest.mark.parametrize("settings", [{}, {"env": {"DEBUG": 1}, "model": "opus"}, {"env": 3}, [], "{"])
def test_settings_that_name_no_account_leave_the_identity_as_it_is(identity, tmp_path, settings):
    plain = Identity(
        "claude", "claude", str(tmp_path.resolve() / "home/.claude"), "api.anthropic.com", ("key",)
    )
    assert identity(dict.fromkeys(FILES, settings), ["--settings", "missing.json"]) == plain


@pytest.mark.parametrize(
    ("files", "args"),
    [
        *(({file: OTHER}, []) for file in FILES),
        ({"a/other.json": OTHER}, ["--settings", "other.json"]),
        ({FILES[2]: {"env": {"ANTHROPIC_AUTH_TOKEN": "outranked"}}}, [f"--settings={json.dumps(OTHER)}"]),
    ],
)
def test_an_env_block_counts_as_the_environment(identity, files, args):
    plain, by_environment = identity(), identity(**OTHER["env"])
    assert identity(files, args) == by_environment != plain


def test_a_file_that_claude_is_told_not_to_read_does_not_count(identity):
    assert identity() == identity({FILES[2]: OTHER}, ["--setting-sources", "user,project"])


@pytest.mark.parametrize("name", ["ANTHROPIC_PROFILE", "AWS_PROFILE"])
def test_each_profile_is_an_account(identity, name):
    assert len({identity(), identity(**{name: "work"}), identity(**{name: "home"})}) == 3


@pytest.mark.parametrize(("helper", "shared"), [("/usr/bin/key --of team", True), ("sh ./key.sh", False)])
def test_projects_share_a_key_helper_unless_its_path_is_relative(identity, helper, shared):
    plain, first = identity(), identity({FILES[0]: {"apiKeyHelper": helper}})
    assert first != plain
    assert (identity(project="b") == first) == shared
