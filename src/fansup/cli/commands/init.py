"""`fansup init`."""

import shlex
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import click

from fansup.agents.registry import AGENTS
from fansup.common.errors import UserError
from fansup.common.text import one_line

_CODE = {
    f".{suffix}"
    for suffix in ["py", "ts", "tsx", "js", "go", "rs", "java", "kt", "rb", "c", "cpp", "cs", "swift", "php"]
}
_FILES_TO_LOOK_AT = 20_000
_PLAN = """\
# `fansup check {name}` shows what this would run. `fansup run {name} --first 3` tries three units.

[run]
concurrency = 8     # How many run at once.
stagger = "200ms"   # The least gap between two starts.

[[phase]]
name = "{phase}"
agent = "{agent}"
permissions = "read"   # Or "edit", or "all".
for_each = {for_each}
prompt = "{prompt}"
"""


@click.command()
@click.argument("plan", type=click.Path(path_type=Path), default="plan.toml")
@click.option("--agent", type=click.Choice(AGENTS), help="Not the first on PATH, but this one.")
def init(plan: Path, agent: str | None) -> None:
    """Write a first plan, for an agent that is on PATH."""
    agent = agent or next((name for name in AGENTS if shutil.which(name)), None)
    if agent is None:
        raise UserError(f"none of {', '.join(AGENTS)} is on PATH. Install one, or try `fansup demo`.")
    if suffix := _commonest_code(plan.parent.resolve()):
        phase, for_each = "review", f'{{ glob = "**/*{suffix}" }}'
        prompt = "Review {{ item }}. List its bugs, the worst first, or say that it has none."
    else:
        phase, for_each = "explain", '["backoff", "jitter", "circuit breakers"]'
        prompt = "Explain {{ item }} in two sentences."
    name = one_line(shlex.quote(plan.name))
    try:
        with plan.open("x", encoding="utf-8") as file:
            file.write(_PLAN.format(name=name, phase=phase, agent=agent, for_each=for_each, prompt=prompt))
    except FileExistsError:
        raise UserError(f"{plan} is already there. Give another name: `fansup init other.toml`.") from None
    except OSError as error:
        raise UserError(f"{plan}: {error.strerror}. Name a file in a folder that you can write to.") from None
    click.echo(f"Wrote {plan} for {agent}. Next: fansup check {shlex.quote(str(plan))}")


def _commonest_code(root: Path) -> str | None:
    """The suffix of the language that most files are in."""
    from fansup.journal.folder import STATE
    from fansup.plan.items.globs import Glob

    try:
        paths = islice(Glob("**/*", root, root / STATE), _FILES_TO_LOOK_AT)
        counts = Counter(suffix for path in paths if (suffix := Path(path).suffix) in _CODE)
    except OSError:
        return None
    return max(sorted(counts), key=counts.__getitem__, default=None)
