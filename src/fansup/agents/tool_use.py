"""What an agent's tool calls show about its answer: that it asked, was denied, or wrote to files."""

import os
import re
from collections.abc import Iterator

from fansup.common.json_fields import record, records, string

_ASKING = re.compile(r"ask_?user(_?question)?|request_user_input|question", re.IGNORECASE)
_SHELL = re.compile(r"bash|(power|run_)?shell(_command)?|exec_command", re.IGNORECASE)
_EDITING = re.compile(r"(multi|notebook)?_?edit|write(_file)?|replace|create|(apply_)?patch", re.IGNORECASE)
_PATHS = "file_path", "filePath", "path", "notebook_path"
_IN_A_PATCH = re.compile(r"^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)", re.MULTILINE)
_WORD = re.compile(r"""&&|>>?|[;|&\n]|"[^"\n]*"|'[^'\n]*'|[^\s;|&<>()]+""")
_WRITES_ALL = frozenset({"touch", "tee", "rm", "mv", "truncate"})
_WRITES_LAST = frozenset({"cp", "install", "ln", "rsync"})
_LONGEST_COMMAND, _MOST_PATHS = 20_000, 10_000


def is_shell(tool: str) -> bool:
    return bool(_SHELL.fullmatch(tool))


def is_editing(tool: str) -> bool:
    return bool(_EDITING.fullmatch(tool))


class ToolUse:
    def __init__(self) -> None:
        self.question: str | None = None
        """What the agent last tried to ask with a tool. Nobody was there to answer."""
        self.denied: dict[str, str] = {}
        """The latest denied call of each tool."""
        self.written: dict[str, None] = {}
        """The paths that calls have tried to write to. They may be relative to the agent's directory."""
        self._latest: dict[str, str] = {}

    def called(self, tool: str, inputs: object, detail: str) -> None:
        fields, self._latest[tool] = record(inputs), detail
        paths: list[str] = []
        if _ASKING.fullmatch(tool):
            questions = records(fields.get("questions")) or [fields]
            self.question = " ".join(string(one.get("question")) for one in questions).strip() or detail
        elif is_shell(tool):
            paths += _written_by(string(fields.get("command")) or detail)
        elif is_editing(tool):
            paths += (string(one.get(key)) for one in (fields, *records(inputs)) for key in _PATHS)
            paths += _IN_A_PATCH.findall(string(fields.get("patchText")) or string(inputs))
        if len(self.written) < _MOST_PATHS:
            self.written |= dict.fromkeys(filter(None, paths))

    def deny(self, tool: str, detail: str = "") -> bool:
        """Returns False for a tool that asks the user, which every CLI denies when it runs unattended."""
        if _ASKING.fullmatch(tool):
            self.question = self.question or detail
            return False
        self.denied[tool] = detail or self._latest.get(tool, "")
        return True


def _written_by(command: str) -> Iterator[str]:
    """Find the paths that a shell line plainly writes to. What a script or a build writes cannot be seen."""
    folder, words, is_redirected = "", list[str](), False
    for word in [*_WORD.findall(command[:_LONGEST_COMMAND]), ";"]:
        if word in (">", ">>"):
            is_redirected = True
        elif word not in ("&&", ";", "|", "&", "\n"):
            word = word.strip("\"'")
            if is_redirected:
                yield os.path.join(folder, word)
            else:
                words.append(word)
            is_redirected = False
        else:
            program, *arguments = words or [""]
            names = [os.path.join(folder, one) for one in arguments if not one.startswith("-")]
            is_in_place = program in ("sed", "perl") and any(re.match(r"-\w*i", one) for one in arguments)
            if program == "cd" and names:
                folder = names[0]
            elif program in _WRITES_ALL or is_in_place:
                yield from names
            elif program in _WRITES_LAST:
                yield from names[-1:]
            words, is_redirected = [], False
