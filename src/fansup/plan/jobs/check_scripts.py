"""The files that a `check` runs. A unit that changed one of them would be marking its own work."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, groupby

_INTERPRETER = re.compile(
    r"(ba|z|da|k)?sh|python[\d.]*|node|ruby|perl|php|pwsh|deno|bun|tsx|ts-node|\.|source"
)
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|[\d.]+[smh]?|-.*|[!{]|if|then|else|do|env|exec|time|timeout|nice|npx|uv|poetry|pipenv|bundle|run",
    re.DOTALL,
)
_TEST = re.compile(r"test_.*\.py|.*(_test|_spec|\.test|\.spec)\.(?!(ba)?sh$)\w+|setup\.py")
"""Tests and manifests are often what a unit is meant to change."""


def scripts_of(argv: Sequence[str], item: str) -> list[str]:
    """Return the paths of its programs and of its interpreters' scripts, from the check's directory."""
    named = set(map(os.path.normpath, re.findall(r"""[^\s"',]+""", item))) | {os.path.normpath(item)}

    def is_named(path: str) -> bool:
        return any(
            f"/{path}".endswith(f"/{name}") or os.path.splitext(path)[0].endswith(f"/{name}")
            for name in named
        )

    paths = (
        os.path.normpath(re.sub(r"^\$\{?PWD\}?/", "", path))
        for path in _scripts(argv, "")
        if not os.path.isabs(path)
    )
    return [path for path in paths if not is_named(path) and not _TEST.fullmatch(os.path.basename(path))]


def _scripts(argv: Sequence[str], folder: str) -> Iterator[str]:
    program, *arguments = list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, argv)) or [""]
    if "/" in program:
        yield os.path.join(folder, program)
    if not _INTERPRETER.fullmatch(name := os.path.basename(program)):
        return
    for number, word in enumerate(arguments):
        if name.endswith("sh") and re.fullmatch(r"-\w*c", word):
            yield from _in_a_line("".join(arguments[number + 1 : number + 2]), folder)
        if re.fullmatch(r"-\w*c|-[mn]|--check|--test", word) or (word == "-e" and not name.endswith("sh")):
            return
        if not word.startswith("-") and word not in ("run", "pipefail"):
            yield os.path.join(folder, word)
            return


def _in_a_line(line: str, folder: str) -> Iterator[str]:
    lexer = shlex.shlex(line.replace("\\\n", "").replace("\n", "\n;"), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    with suppress(ValueError):
        for is_operator, group in groupby(lexer, lambda word: bool(re.fullmatch(r"[;&|()]+", word))):
            if not is_operator and (words := list(group))[0] == "cd":
                folder = os.path.join(folder, *words[1:2])
            elif not is_operator:
                yield from _scripts(words, folder)
