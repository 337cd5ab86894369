"""The environment in which a real agent CLI talks to the simulated provider and to nothing else.

It is built from nothing, so no login, key, proxy or setting of whoever runs the tests can get in.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

AGENTS = ("claude", "codex", "gemini", "opencode", "copilot", "qwen")
BIN = Path(__file__).parents[2] / ".agents" / "node_modules" / ".bin"
KEY = "made-up-key"
TOKEN = "made-up-token"
MODELS = {
    "claude": "sonnet",
    "codex": "gpt-5.5",
    "gemini": "gemini-2.5-pro",
    "opencode": "anthropic/claude-sonnet-4-5",
    "copilot": "claude-sonnet-4-5",
    "qwen": "claude-sonnet-4-5",
}


def program(agent):
    """The project's own copy of a CLI. One that is installed on the machine is never used."""
    path = BIN / agent
    if not path.exists():
        missing(f"{agent} is not installed in .agents; `make test-real` installs it")
    return path


def environment(agent, url, folder, *, subscription=False):
    """All the variables for `agent`, with its home in `folder`. Only claude can have a `subscription`."""
    program(agent)
    node = shutil.which("node") or missing("node is not on PATH")
    home, scratch, tools = folder / "home", folder / "tmp", folder / "bin"
    for directory in (home, scratch, tools):
        directory.mkdir(parents=True, exist_ok=True)
    # Node alone, not its folder: globally installed agents live beside it.
    if not (tools / "node").exists():
        (tools / "node").symlink_to(node)
    common = {
        "HOME": str(home),
        "TMPDIR": str(scratch),
        "PATH": os.pathsep.join([str(BIN), str(tools), "/usr/bin", "/bin"]),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
    }
    if agent == "claude":
        return common | _claude(url, scratch, subscription)
    others = {"codex": _codex, "gemini": _gemini, "opencode": _opencode, "copilot": _copilot, "qwen": _qwen}
    return common | others[agent](url, home)


def _claude(url, scratch, subscription):
    credential = {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN} if subscription else {"ANTHROPIC_API_KEY": KEY}
    return credential | {
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_TMPDIR": str(scratch),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def _codex(url, home):
    config = f"""\
model = "{MODELS["codex"]}"
model_provider = "simulated"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, unbounded_connection_retries = false }}

[model_providers.simulated]
name = "simulated"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
    _write(home / ".codex" / "config.toml", config)
    return {"CODEX_API_KEY": KEY}


def _gemini(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        # With no model named, every run first asks another model which to use.
        "model": {"name": MODELS["gemini"]},
        "general": {"maxAttempts": 1, "enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    _write(home / ".gemini" / "settings.json", json.dumps(settings))
    return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_NO_RELAUNCH": "true"}


def _opencode(url, home):
    config = {
        "model": MODELS["opencode"],
        "autoupdate": False,
        "share": "disabled",
        # Naming the conversation would be one more request to the script.
        "agent": {"title": {"disable": True}},
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches} | {
        "ANTHROPIC_API_KEY": KEY,
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "npm_config_offline": "true",
    }


def _copilot(url, home):
    return {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_API_KEY": KEY,
        "COPILOT_MODEL": MODELS["copilot"],
        # It unpacks itself on its first start, which takes seconds.
        "COPILOT_CACHE_HOME": str(BIN.parents[1] / "copilot-cache"),
    }


def _qwen(url, home):
    settings = {
        "security": {"auth": {"selectedType": "anthropic"}},
        "model": {"name": MODELS["qwen"], "generationConfig": {"maxRetries": 0}},
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "memory": {"enableManagedAutoMemory": False},
    }
    _write(home / ".qwen" / "settings.json", json.dumps(settings))
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_MODEL": MODELS["qwen"]}


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
