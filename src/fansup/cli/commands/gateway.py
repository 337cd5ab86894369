"""`fansup gateway`."""

import contextlib
import os
from typing import TYPE_CHECKING

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import one_line

if TYPE_CHECKING:
    from fansup.gateway.standalone import StandaloneListener

_OPEN_FILES = 8192


@click.command(
    context_settings={"allow_interspersed_args": False},
    short_help="Pace and retry the subagents of one command.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--stagger",
    type=parameters.DURATION,
    envvar="FANSUP_STAGGER",
    help="The least gap between the first requests of two conversations or subagents.",
)
@click.option("--retry-base", type=parameters.DURATION, help="The first backoff.")
@click.option("--upstream", metavar="URL", help="The provider, if not ANTHROPIC_BASE_URL or Anthropic's API.")
def gateway(
    command: tuple[str, ...], stagger: float | None, retry_base: float | None, upstream: str | None
) -> int:
    """Run one command behind a local proxy that staggers its subagents and retries their requests.

    The command keeps the terminal, and its exit code is the result.

    \b
      fansup gateway -- claude
      fansup gateway --stagger 1s -- claude -p 'Review each package with a subagent.'
    """
    from fansup.agents.registry import load_registry
    from fansup.core.accounts.link import AccountLink
    from fansup.core.policy import Backoff
    from fansup.gateway.server import Gateway, check_upstream, default_upstream
    from fansup.gateway.standalone import TAG, StandaloneListener
    from fansup.journal.accounts import AccountStore, store_path
    from fansup.plan.settings import load_config
    from fansup.process.foreground import Foreground
    from fansup.process.machine import allow_open_files

    config, _ = load_config(os.environ)
    upstream = default_upstream(os.environ) if upstream is None else upstream
    check_upstream(upstream)
    claude, store = load_registry()["claude"], AccountStore(store_path(os.environ), parameters.warn)
    identity = claude.identity(claude.name, {**os.environ, "ANTHROPIC_BASE_URL": upstream}, (), os.getcwd())
    link = AccountLink(store.account(identity) if config.limits.shared else None)
    link.pull()  # Any warning has to come before the command takes the terminal.
    stagger = config.run.stagger if stagger is None else stagger
    listener = StandaloneListener(upstream, stagger, config.run.jitter, claude.name, link)
    backoff = Backoff(config.retry.base if retry_base is None else retry_base, config.retry.max)
    try:
        proxy = Gateway(listener, backoff)
    except OSError as error:
        raise UserError(f"the gateway cannot listen on loopback: {error.strerror}.") from None
    with contextlib.closing(proxy):
        child = Foreground(command, {**os.environ, **proxy.variables(TAG, os.environ)})
        # The limit is raised after the command has started, so that the command keeps the user's own.
        allow_open_files(_OPEN_FILES)
        with proxy.in_thread():
            code = child.wait()
    listener.leave()
    store.close()
    # The terminal may be gone, and that must not change the exit code.
    with contextlib.suppress(OSError):
        for line in _report(listener):
            click.echo(f"fansup: {line}", err=True)
    return code


def _report(listener: "StandaloneListener") -> list[str]:
    from fansup.core.model import LimitKind
    from fansup.engine.reporting.messages import reset

    lines = []
    if listener.retries:
        causes = (
            f"{count:,} {outcome.replace('_', '-')}" for outcome, count in listener.retries.most_common()
        )
        lines.append(f"requests that the gateway retried: {', '.join(causes)}.")
    for limit in listener.limits:
        what = "usage limit" if limit.kind is LimitKind.QUOTA else "a person is needed"
        later = "" if limit.active else "Other requests were answered afterwards."
        lines.append(" ".join(filter(None, (f'{what}: "{one_line(limit.message)}".', reset(limit), later))))
    return lines
