"""Which keys of a phase go together, and which it takes from `[run]`."""

import re

from fansup.plan import schema
from fansup.plan.jobs import Blame

_OF_AN_AGENT = (*schema.AGENTS_OWN, "permissions")
_SOURCES = ("list", "glob", "file", "command", "phase")


def check_keys(spec: schema.Phase, run: schema.Run, blame: Blame) -> None:
    ways = [key for key in ("agent", "command", "shell") if getattr(spec, key) is not None]
    if len(ways) > 1:
        raise blame(ways[1], f"it cannot stand beside `{ways[0]}`. Keep one of them.")
    if not ways and not run.agent:
        raise blame("", 'it runs nothing. Add agent = "claude", `command` or `shell`.')
    if spec.prompt is not None and spec.prompt_file is not None:
        raise blame("prompt_file", "it cannot stand beside `prompt`. Keep one of them.")
    if ways in (["command"], ["shell"]):
        for key in _OF_AN_AGENT:
            if getattr(spec, key) is not None:
                raise blame(key, f"only an agent takes this. Put it into the `{ways[0]}` itself.")
    elif not (spec.prompt or "").strip() and not spec.prompt_file:
        raise blame("", "an agent needs a prompt. Add `prompt` or `prompt_file`.")
    if spec.probe and ways not in (["command"], ["shell"]):
        raise blame("probe", "an agent needs none, since fansup can ask its model. Remove it.")
    if spec.check_retries and not spec.check:
        raise blame("check_retries", "there is no check to retry. Add `check`.")
    for name in {**(run.env or {}), **(spec.env or {})}:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise blame("env", f'"{name}" cannot pass through sh. Use letters, digits and _.')
    if isinstance(spec.for_each, schema.ForEach):
        _check_for_each(spec.for_each, blame)


def _check_for_each(each: schema.ForEach, blame: Blame) -> None:
    if (
        sum(source is not None for source in (each.items, each.glob, each.file, each.command, each.phase))
        != 1
    ):
        raise blame("for_each", f"give exactly one of: {', '.join(_SOURCES)}.")
    if each.split and each.phase is None:
        raise blame("for_each.split", "only a phase's results can be split. Remove it.")
    if each.id is not None and each.phase is not None and each.split != "json":
        raise blame("for_each.id", 'these units take their source\'s name. Add split = "json".')


def defaults(spec: schema.Phase, run: schema.Run) -> dict[str, object]:
    """The values of `[run]` that fill in for keys which the phase leaves out."""
    foreign: tuple[str, ...] = ()
    if spec.command or spec.shell is not None:
        foreign = ("agent", *_OF_AN_AGENT)
    elif spec.agent and run.agent not in (None, spec.agent):
        foreign = schema.AGENTS_OWN
    return {
        key: value
        for key in schema.Shared.__struct_fields__
        if key not in foreign and getattr(spec, key) is None and (value := getattr(run, key)) is not None
    }
