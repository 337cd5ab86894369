"""Where a phase's items come from: a list, a file, a glob or a command."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple

from fansup.common.encoding import Warn, decode_text, with_lf
from fansup.common.errors import UserError
from fansup.common.text import one_line
from fansup.plan.items.files import format_of, lines, parse_items, read_items
from fansup.plan.items.globs import Glob, TooManyChoices
from fansup.plan.jobs.programs import as_argv
from fansup.plan.schema import MOST_UNITS, TOO_MANY, ForEach
from fansup.plan.variables import plain

COMMAND_TIMEOUT = 120
_LARGEST_FILE, _LARGEST_STREAM = 10**9, 250 * 10**6
_GIT_QUOTED = re.compile(r'"(?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7][0-7])*+"')
_FILLED_LINE = re.compile(rb"\S.*\n?")
_NAME = re.compile(rb"[^\0]+")


class ItemError(UserError):
    """The message says what is wrong and how to mend it. The caller adds where."""


class Items(NamedTuple):
    placed: list[tuple[int, Any]]
    """Each pair is an item's line number or index, and the item."""
    noun: str
    """Error messages put this word before such a number, as in "line 3"."""
    if_empty: str
    quoted: Mapping[int, str] = MappingProxyType({})
    """The lines that were paths in git's quoting, as they were written."""


def key_of(source: ForEach) -> str:
    """The key of the plan that names the items."""
    named = (key for key in ("glob", "file", "command") if getattr(source, key) is not None)
    return next((f"for_each.{key}" for key in named), "for_each")


def gather(source: ForEach, root: Path, state: Path, fields: Collection[str], warn: Warn) -> Items:
    """`fields` are those that the plan expects a record to have."""
    noun = "item" if format_of(source) in ("json", "sarif") else "line"
    if source.items is not None:
        return Items(_bounded(enumerate(map(plain, source.items), start=1)), "item", "the list is empty")
    if source.file is not None:
        path = root / os.path.expanduser(source.file)
        if not os.path.isfile(path):
            raise ItemError(f"there is no file {path}. Paths start at run.root, and are read before the run.")
        if os.path.getsize(path) > _LARGEST_FILE:
            raise ItemError(f"{source.file} is over the limit of 1 GB. Split the job into several plans.")
        placed = _bounded(read_items(path, source, fields, warn))
        items = Items(placed, f"{source.file} {noun}", f"{source.file} holds no items")
        return _unquoted(items, root) if format_of(source) == "lines" else items
    if source.glob is not None:
        try:
            glob = Glob(source.glob, root, state)
            paths = sorted(_bounded(_nameable(glob)))
        except TooManyChoices as error:
            raise ItemError(str(error)) from None
        except OSError as error:
            raise ItemError(f"cannot list {error.filename}: {error.strerror}. Narrow the pattern.") from None
        ignored = ", apart from what git ignores" if glob.passed_over else ""
        if_empty = f'"{source.glob}" matches nothing in {root}{ignored}'
        return Items(list(enumerate(paths, start=1)), "match", if_empty)
    assert source.command is not None
    argv, is_lines = as_argv(source.command), format_of(source) == "lines"
    name = f"the output of {argv[0]}"
    text, code, said = _printed_by(argv, name, root, warn, is_lines)
    if code:
        _judge_exit(source, root, text, code, said, warn)
    placed = _bounded(parse_items(text, name, source, fields, warn)) if text.strip() else []
    items = Items(placed, noun, f"the command printed no {'lines' if is_lines else 'items'}")
    return _unquoted(items, root) if is_lines else items


def unquote_path(line: str, root: Path) -> str:
    """Undo git's quoting of an unusual path, as in "caf\\303\\251.py". Any other line stays as it is."""
    if not (line.startswith('"') and "\\" in line and _GIT_QUOTED.fullmatch(line)):
        return line
    try:
        path = line[1:-1].encode().decode("unicode_escape").encode("latin-1").decode()
    except UnicodeError:
        return line
    # Only git writes letters as octal bytes. Other escapes may be those of a quoted sentence.
    return path if re.search(r"\\[23]\d\d", line) or os.path.lexists(os.path.join(root, path)) else line


def _unquoted(items: Items, root: Path) -> Items:
    paths = {place: path for place, line in items.placed if (path := unquote_path(line, root)) is not line}
    placed = [(place, paths.get(place, line)) for place, line in items.placed] if paths else items.placed
    return items._replace(
        placed=placed, quoted={place: line for place, line in items.placed if place in paths}
    )


def read_lines(stream: IO[bytes], name: str, warn: Warn) -> list[tuple[int, str]]:
    """The lines that are not blank."""
    return _bounded(lines(_read_text(stream, name, warn, is_lines=True)))


def read_names(stream: IO[bytes]) -> list[tuple[int, str]]:
    """Items that end in NUL, each exactly as it is."""
    names = _read(stream, _NAME).decode(errors="surrogateescape").split("\0")
    return _bounded(enumerate(_nameable(filter(None, names)), start=1))


def _read_text(stream: IO[bytes], name: str, warn: Warn, is_lines: bool) -> str:
    return with_lf(
        decode_text(_read(stream, _FILLED_LINE if is_lines else None), name, warn, "convert it to UTF-8")
    )


def _read(stream: IO[bytes], item: re.Pattern[bytes] | None) -> bytes:
    """Read a stream, and raise once it passes the limit on bytes or items, since it may never end."""
    data, count = bytearray(), 0
    # An item that spans two chunks is counted twice, hence the margin. The exact count follows.
    while count <= 2 * MOST_UNITS and (chunk := stream.read(1 << 18)):
        data += chunk
        count += len(item.findall(chunk)) if item else 0
        if len(data) > _LARGEST_STREAM:
            raise ItemError("this is over the limit of 250 MB. Save it, and name it in for_each.file.")
    if count > 2 * MOST_UNITS:
        raise ItemError(TOO_MANY)
    return bytes(data)


def _bounded(items: Iterable[Any]) -> list[Any]:
    some = list(islice(items, MOST_UNITS + 1))
    if len(some) > MOST_UNITS:
        raise ItemError(TOO_MANY)
    return some


def _nameable(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise ItemError(f"the name {os.fsencode(path)!r} is not UTF-8. Rename the file.") from None
        yield path


def _judge_exit(source: ForEach, root: Path, printed: str, code: int, said: str, warn: Warn) -> None:
    """Raise, unless this exit code only says whether the command found something."""
    failure = f"it exited {code}{said and ': '}{said}."
    if not printed.strip():
        if code != 1 or said:
            raise ItemError(f"{failure} Try it in {root}.")
        # Tools like grep exit 1 with no output when nothing matches.
        if not source.allow_empty:
            raise ItemError(
                "it exited 1 and printed nothing. If that means no items, set for_each.allow_empty."
            )
    elif code != 1 or not _is_a_whole_report(source, printed):
        line = source.command if isinstance(source.command, str) else shlex.join(source.command or ())
        accepting = json.dumps(f"{line} || test $? = {code}", ensure_ascii=False)
        raise ItemError(
            f"{failure} Try it in {root}. If that code only means that it found something, "
            f"write command = {accepting}."
        )
    elif said:
        warn(f'for_each.command exited 1, as a linter with findings does, and said "{one_line(said, 200)}".')


def _is_a_whole_report(source: ForEach, printed: str) -> bool:
    """A linter exits 1 if it has findings. A crash leaves no whole JSON, or an object with an error."""
    format = format_of(source)
    if format != "sarif" and not (format == "json" and (source.at or printed.lstrip().startswith("["))):
        return False
    try:
        return any(True for _ in parse_items(printed, "", source, (), lambda _: None))
    except UserError:
        return False


def _printed_by(argv: list[str], name: str, root: Path, warn: Warn, is_lines: bool) -> tuple[str, int, str]:
    """The command's output, its exit code, and the last line of its errors."""
    with tempfile.TemporaryFile() as errors, _start(argv, root, errors) as process:
        assert process.stdout
        timer = threading.Timer(COMMAND_TIMEOUT, _end, [process])
        timer.start()
        try:
            printed = _read_text(process.stdout, name, warn, is_lines)
            process.wait()
        except BaseException:
            _end(process)
            raise
        finally:
            timer.cancel()
        if process.returncode == -signal.SIGKILL:
            raise ItemError(f"it did not end within {COMMAND_TIMEOUT}s. Save its output, and use `file`.")
        errors.seek(0)
        return printed, process.returncode, errors.read().decode(errors="replace").strip().rpartition("\n")[2]


def _start(argv: list[str], root: Path, errors: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            cwd=root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    except OSError as error:
        raise ItemError(f'cannot run "{argv[0]}": {error.strerror}. Install it, or give its path.') from None


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill the command with its children, which would otherwise hold the pipe open."""
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
