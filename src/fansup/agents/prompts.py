"""Keeping a CLI from acting on a `/command` or an `@path` that a value brought into the prompt.

A plan's own commands and paths keep their meaning. An item, an answer or a check's output is only text.
"""

import re
from collections.abc import Callable, Container
from typing import NamedTuple

from fansup.agents.base import Adapter
from fansup.common.text import one_line, some_of

_COMMAND = re.compile(r"/[\w:.-]+(?=\s|$)")
_ESCAPE_NOTE = "\n\n(In the text above, a backslash was put before some at-signs. Ignore those backslashes.)"


class Defused(NamedTuple):
    prompt: str
    warning: str | None


def defuse(adapter: Adapter, prompt: str, written: Container[int], is_file: Callable[[str], bool]) -> Defused:
    """`written` holds the places of the `/` and `@` signs that the plan itself spells out."""
    warnings, escaped = [], []

    def escape(found: re.Match[str]) -> str:
        # In an address such as me@example.com, even the plan's own @ is not meant as a path.
        in_a_word = prompt[found.start() - 1 : found.start()].isalnum()
        if (found.start() in written and not in_a_word) or not adapter.attaches(found["path"], is_file):
            return found[0]
        escaped.append(f"@{found['path']}")
        return "\\@"

    text = adapter.mention.sub(escape, prompt) if adapter.mention else prompt
    if escaped:
        text += _ESCAPE_NOTE
        names = some_of(list(dict.fromkeys(escaped)))
        warnings.append(
            f"{adapter.name} would have read {names} as a file, so it got a backslash before the @"
        )
    if adapter.has_commands and 0 not in written and (command := _COMMAND.match(prompt)):
        text = f" {text}"
        warnings.append(
            f"{one_line(command[0], 40)} came from a value, so it was sent as text and not as a command"
        )
    return Defused(text, "; ".join(warnings) or None)
