"""`fansup gateway`."""

import contextlib
import os
from typing import TYPE_CHECKING

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import one_line

if TYPE_CHECKING:
    from fansup.agents.base import Adapter
    from fansup.agents.endpoints import Endpoint
    from fansup.gateway.standalone import StandaloneListener

_OPEN_FILES = 8192
_AGENTS = {"anthropic": "claude", "openai": "codex", "gemini": "gemini"}


@click.command(
    context_settings={"allow_interspersed_args": False},
    short_help="Pace and retry one command's requests and subagents.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--stagger",
    type=parameters.DURATION,
    envvar="FANSUP_STAGGER",
    help="The least gap between the first requests of two conversations or subagents.",
)
@click.option("--retry-base", type=parameters.DURATION, help="The first backoff.")
@click.option(
    "--api",
    type=click.Choice(["anthropic", "openai", "gemini"]),
    default="anthropic",
    help="Give the command ANTHROPIC_BASE_URL (the default), OPENAI_BASE_URL or GOOGLE_GEMINI_BASE_URL.",
)
@click.option(
    "--upstream", metavar="URL", help="The provider, if not that variable's value or the vendor's API."
)
def gateway(
    command: tuple[str, ...], stagger: float | None, retry_base: float | None, api: str, upstream: str | None
) -> int:
    """Run one command behind a local proxy that staggers its subagents and retries their requests.

    The command keeps the terminal, and its exit code is the result.

    \b
      fansup gateway -- claude
      fansup gateway --stagger 1s -- claude -p 'Review each package with a subagent.'
      fansup gateway --api openai -- python evaluate.py
    """
    from fansup.agents.account_identity import identity_of
    from fansup.agents.endpoints import APIS, has_own_fallback
    from fansup.agents.registry import load_registry
    from fansup.core.accounts.link import AccountLink
    from fansup.core.policy import Backoff
    from fansup.gateway.address import Address
    from fansup.gateway.proxy_settings import around_the_proxy
    from fansup.gateway.server import Gateway
    from fansup.gateway.standalone import TAG, StandaloneListener
    from fansup.gateway.upstream import check_upstream
    from fansup.journal.accounts import AccountStore, store_path
    from fansup.plan.settings import load_config
    from fansup.process.foreground import Foreground
    from fansup.process.machine import allow_open_files

    config, _ = load_config(os.environ)
    agent, store = load_registry()[_AGENTS[api]], AccountStore(store_path(os.environ), parameters.warn)
    endpoint = _endpoint(agent, api, command, is_stated=upstream is not None)
    upstream = endpoint.upstream if upstream is None else upstream
    check_upstream(upstream)
    # The command shares the account that a plan's agent would use with this upstream.
    as_configured = {**os.environ, APIS[api].variable: upstream}, [f"openai_base_url={upstream}"]
    identity = identity_of(agent, agent.name, *as_configured, os.getcwd())
    link = AccountLink(store.account(identity) if config.limits.shared else None)
    link.pull()  # Any warning has to come before the command takes the terminal.
    stagger = config.run.stagger if stagger is None else stagger
    listener = StandaloneListener(
        upstream, stagger, config.run.jitter, agent.name, link, has_own_fallback(command)
    )
    backoff = Backoff(config.retry.base if retry_base is None else retry_base, config.retry.max)
    try:
        address = Address()
    except OSError as error:
        raise UserError(f"the gateway cannot listen on loopback: {error.strerror}.") from None
    with contextlib.closing(address):
        url = address.url(TAG)
        address.holder.set_inheritable(True)
        variables = endpoint.variables(url) | around_the_proxy(os.environ)
        child = Foreground(_with(endpoint.arguments(url), command), {**os.environ, **variables})
        # The limit is raised after the command has started, so that the command keeps the user's own.
        allow_open_files(_OPEN_FILES)
        with Gateway(listener, backoff, address.listening, address.token, os.environ).in_thread():
            code = child.wait()
    listener.leave()
    store.close()
    # The terminal may be gone, and that must not change the exit code.
    with contextlib.suppress(OSError):
        for line in _report(listener):
            click.echo(f"fansup: {line}", err=True)
    return code


def _endpoint(agent: "Adapter", api: str, command: tuple[str, ...], is_stated: bool) -> "Endpoint":
    """Find the upstream, which Codex and Gemini take from their settings. `is_stated` means `--upstream`."""
    from dataclasses import replace

    from fansup.agents.endpoints import NotProxied, by_variable, find_endpoint

    program, usual = os.path.basename(command[0]), by_variable(api, os.environ)
    wanted = next((name for name, its in _AGENTS.items() if its == program), api)
    if wanted != api:
        parameters.warn(f"{program} uses the gateway only with --api {wanted}.")
    elif program == agent.name and not (is_stated and api == "gemini"):
        try:
            own = find_endpoint(agent, api, os.environ, None, command[1:], os.getcwd())
            return replace(own, variables=lambda url: usual.variables(url) | own.variables(url))
        except NotProxied as reason:
            parameters.warn(f"{program} runs without the gateway, because {reason}.")
            return replace(usual, variables=lambda url: {})
    return usual


def _with(arguments: list[str], command: tuple[str, ...]) -> tuple[str, ...]:
    """Put options after the command's own, and before a `--`."""
    end = command.index("--") if "--" in command else len(command)
    return *command[:end], *arguments, *command[end:]


def _report(listener: "StandaloneListener") -> list[str]:
    from fansup.core.trips import TripKind
    from fansup.engine.reporting.messages import reset

    lines = []
    if listener.retries:
        causes = (
            f"{count:,} {outcome.replace('_', '-')}" for outcome, count in listener.retries.most_common()
        )
        lines.append(f"requests that the gateway retried: {', '.join(causes)}.")
    for limit in listener.limits:
        what = "usage limit" if limit.kind is TripKind.QUOTA else "a person is needed"
        later = "" if limit.active else "Other requests were answered afterwards."
        lines.append(" ".join(filter(None, (f'{what}: "{one_line(limit.message)}".', reset(limit), later))))
    return lines
