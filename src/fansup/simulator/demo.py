"""What `fansup demo` shows: a code review that meets a spell of 529s and a usage limit, falls back to a spare
account, and waits for the reset when that is spent too.

The troubles are placed by counting requests, so they come at the same point on any machine.
`scale` shrinks the number of files and every wait; give `script` and `plan` the same one.
"""

import itertools
import json
import random
import re
import sys
from pathlib import Path

from fansup.simulator.account import Account
from fansup.simulator.provider import Script
from fansup.simulator.replies import Answer, Overloaded, Reply, ToolCall, Tools
from fansup.simulator.scripts import metered
from fansup.simulator.wire import Request
from fansup.simulator.workload import conversation

AGENT = (sys.executable, "-IS", str(Path(__file__).with_name("agent.py")))
"""The command that runs the simulated agent: a plan's `program`."""

_CAP = 12
_RESET_SECONDS = 22
_SPEED = 60
"""How many times faster than life the agents work."""
_PACKAGES = (
    "accounts", "billing", "cart", "catalog", "checkout", "coupons",
    "inventory", "orders", "payments", "returns", "search", "shipping",
)  # fmt: skip
_MODULES = ("api", "cache", "events", "forms", "models", "queries", "schema", "service", "tasks", "views")
_VERDICTS = (
    "No problems found.",
    "No problems found.",
    "No problems found.",
    "Line {line}: a query runs once for each row; fetch them together.",
    "Line {line}: the timeout is swallowed, so the caller sees an empty result.",
    "Line {line}: two requests can both pass this check before either writes.",
    "Line {line}: a naive datetime is compared with an aware one.",
)


def files(scale: float = 1.0) -> list[str]:
    names = [f"{package}/{module}.py" for package in _PACKAGES for module in _MODULES]
    return names[: max(2 * _CAP, round(len(names) * scale))]


def script(scale: float = 1.0) -> Script:
    needed = sum(len(_review(name, scale)) for name in files(scale))
    # What is left after both accounts fits into the first one's next window, with the reviews that a
    # hand-over starts again.
    accounts = (
        Account(quota=(needed * 3 // 4, _RESET_SECONDS * scale)),
        Account(quota=(needed // 6, 5 * 3600)),
    )
    serve, spare = (metered(account, lambda request: _next_step(request, scale)) for account in accounts)
    spell = range(needed // 5, needed // 5 + needed // 16)
    arrivals = itertools.count()

    def answer(request: Request) -> Reply:
        if request.path.startswith("/spare/"):
            return spare(request)
        number = next(arrivals)
        return Overloaded() if number in spell and random.Random(number).random() < 0.6 else serve(request)

    return answer


def plan(provider_url: str, folder: Path, scale: float = 1.0) -> str:
    items = "".join(f"    {_toml(name)},\n" for name in files(scale))
    return f"""\
# Everything here is simulated: no account is used, and the files do not exist.

[run]
concurrency = {_CAP}
stagger = {0.15 * scale:.3f}
keep_awake = false
agent = "claude"
model = "sonnet"
permissions = "read"
program = {_toml(AGENT)}
fallback = [{{ agent = "spare" }}]

[agents.spare]
like = "claude"
program = {_toml(AGENT)}
env = {{ ANTHROPIC_BASE_URL = {_toml(provider_url + "/spare")} }}

[run.env]
ANTHROPIC_BASE_URL = {_toml(provider_url)}
CLAUDE_CONFIG_DIR = {_toml(str(folder / "conversations"))}
CLAUDE_CODE_MAX_RETRIES = "2"
SIMULATED_SPEED = "{5 / scale:g}"

[retry]
base = {1.5 * scale:.3f}

[limits]
on_limit = "wait"
reset_margin = {0.5 * scale:.3f}
fallback_after = {5 * scale:.3f}

[[phase]]
name = "review"
pool = "claude"
prompt = "Review {{{{ item }}}} and report the worst bug in it, if there is one."
for_each = [
{items}]

[[phase]]
name = "summary"
pool = "claude"
prompt = '''
Summarise these reviews:
{{% for unit in phases.review %}}{{{{ unit.item }}}}: {{{{ unit.result }}}}
{{% endfor %}}'''
"""


def _next_step(request: Request, scale: float) -> Reply:
    prompt = request.user_text
    if subject := re.match(r"Review (\S+)", prompt):
        return _review(subject[1], scale)[len(request.tool_results)]
    reviewed, findings = prompt.count(".py: "), prompt.count(".py: Line ")
    text = f"Reviewed {reviewed} files: {findings} have a bug worth fixing, and the rest are sound."
    return Answer(text, delay=2 * scale, input_tokens=9000, output_tokens=400)


def _review(name: str, scale: float) -> list[Reply]:
    """Make the turns of one file's review. They never vary, so a resumed conversation can carry on."""
    rng = random.Random(name)
    package, _, module = name.removesuffix(".py").partition("/")
    follow_ups = [
        ToolCall("Grep", {"pattern": f"from {package}.{module} import"}),
        ToolCall("Glob", {"pattern": f"tests/{package}/**/*.py"}),
        ToolCall("Read", {"file_path": f"tests/{package}/test_{module}.py"}),
        *(ToolCall("Read", {"file_path": f"{package}/{other}.py"}) for other in _MODULES if other != module),
    ]
    *steps, last = conversation(name)
    calls = [ToolCall("Read", {"file_path": name}), *rng.choices(follow_ups, k=len(steps) - 1)]
    pace = scale / _SPEED
    turns: list[Reply] = [
        Tools([call], delay=(step.generating + step.tool) * pace, input_tokens=step.input_tokens)
        for call, step in zip(calls, steps, strict=True)
    ]
    verdict = rng.choice(_VERDICTS).format(line=rng.randint(12, 340))
    written = rng.randint(80, 600)
    return [
        *turns,
        Answer(verdict, delay=last.generating * pace, input_tokens=last.input_tokens, output_tokens=written),
    ]


def _toml(value: str | tuple[str, ...]) -> str:
    """Write a value for TOML, whose strings and arrays are the same as JSON's."""
    return json.dumps(value, ensure_ascii=False)
