"""Whether one run of a `setup` or a check can stand for several units."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fansup.plan.phase import PhasePlan

_OF_EVERY_UNIT = "FANSUP_UNIT", "FANSUP_ITEM", "FANSUP_ATTEMPT"
_WORD = re.compile(r"""(?:\$\{?PWD\}?/)?([^\s"';&|()<>=]{1,300})""")
_LARGEST_SCRIPT = 1 << 20
_RECIPES = {
    "make": ["Makefile"],
    "just": ["justfile"],
    **{name: ["package.json"] for name in ("npm", "pnpm", "yarn")},
}


def own_variables(phase: PhasePlan) -> list[str]:
    """The variables whose values differ between the units of a phase."""
    pairs = zip(phase.spec.env or (), phase.templates.by_key.get("env", ()), strict=True)
    return [*_OF_EVERY_UNIT, *(name for name, template in pairs if template.names - {"vars"})]


def reads_any(argv: Sequence[str], variables: Iterable[str], folders: Iterable[Path]) -> bool:
    """Whether a command line, or a script that it names, mentions one of the variables."""
    mention = re.compile(rf"FANSUP_|\b(?:{'|'.join(variables)})\b".encode())
    if mention.search((line := " ".join(argv)).encode(errors="replace")):
        return True
    words = set(_WORD.findall(line))
    words.update(name for word in list(words) for name in _RECIPES.get(Path(word).name, ()))
    below = ["", *re.findall(r"\bcd +([\w./-]+)", line)]
    return any(
        mention.search(_script(folder / sub / word)) for folder in folders for sub in below for word in words
    )


def _script(file: Path) -> bytes:
    with suppress(OSError, ValueError):
        if (
            file.is_file()
            and file.stat().st_size <= _LARGEST_SCRIPT
            and b"\0" not in (text := file.read_bytes())
        ):
            return text
    return b""
