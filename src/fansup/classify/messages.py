"""Cutting a stream of text into the messages that it ends with."""

import json
import re
from dataclasses import dataclass

from fansup.common.json_fields import Record, count, items, parse_json, record, string
from fansup.common.text import strip_escapes

_LAST_LINES = 400
_LONGEST = 6000
_WRAPPED = 60

_FRAME = re.compile(r"\s+at \S.*(?:[):]\d*|<anonymous>)( \{)?$|\s+at async |\s*[\^~]+\s*$|\s+\.\.\. \d+ ")
_PYTHON_FRAME = re.compile(r'\s+File ".*", line \d+')
_BOX = ("│", "┃", "║")
_RULER = re.compile(r"[\s─━═╭╮╰╯┌┐└┘=*_-]*$")
_TAIL = re.compile(r"[\]}),]|\((?:http|[Rr]equest)|\* |</?[A-Za-z!]")
_FRESH_START = re.compile(r"[\w./-]+(?:\[\w+\])?: |[\w./-]+\.\w+:\d|\d+ (?:fail|error|test|file)|\d{4}-\d\d")
_TIMESTAMP = re.compile(
    r"\A\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
    r"\]?:? +(?:[-|] +)?"
)
_REPLY = re.compile(r"[A-Za-z]+(?:-\w+)+: |(?i:date|server|connection|vary): |\{")
"""A header of an HTTP reply, or its body."""
_TRANSCRIPT = re.compile("tool|item|user|assistant|text|message$|retry")
_CONTENT = re.compile("result|output|content|std|text|response$|prompt|input|messages|command|history|answer")
"""The names of fields that may hold an answer or a tool's output."""


@dataclass(frozen=True, slots=True)
class Message:
    text: str
    data: bool = False
    """The message is data and reports no error, even if it holds the words of one."""
    error_record: bool = False
    """A JSON record that is an error as a whole, and not an answer with a field for errors."""
    from_agent: bool = False
    """An agent's own structured report of its failure."""


def last_messages(stream: str) -> list[Message]:
    """The messages at the end of a stream, newest first, without stack frames."""
    groups: list[list[str]] = []
    in_frame = False
    for raw in strip_escapes(stream).split("\n")[-_LAST_LINES:]:
        line = _unboxed(raw.rstrip())
        in_frame = bool(_PYTHON_FRAME.match(line)) or (in_frame and line.startswith("    "))
        if in_frame or _RULER.match(line) or _FRAME.match(line[:_LONGEST]):
            continue
        if groups and _continues(groups[-1], line):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [_message("\n".join(group).strip()) for group in reversed(groups)]


def _unboxed(line: str) -> str:
    if not line.lstrip().startswith(_BOX):
        return line
    inner = line.lstrip()[1:].removeprefix(" ")
    return inner[:-1].rstrip() if inner.endswith(_BOX) else inner


def _continues(group: list[str], line: str) -> bool:
    previous = group[-1]
    if _indent(line) > _indent(group[0]) or _TAIL.match(line.lstrip()):
        return True
    if previous.endswith(("{", "[", ",")) and line.lstrip().startswith(('"', "{", '\\"')):
        # The lines of a JSON body belong together, also where their indentation was lost.
        return True
    if "panicked at" in previous or (group[0].startswith("HTTP/") and _REPLY.match(line)):
        return True
    if _FRESH_START.match(line.lstrip()) or line.startswith("{"):
        return False
    # A terminal wraps a long line in the middle of a sentence.
    unfinished = len(previous) >= _WRAPPED and previous[-1] not in ".!?)]}…"
    return unfinished and (line[0].islower() or line[0].isdigit() or previous.endswith((":", ",")))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _message(text: str) -> Message:
    text = _TIMESTAMP.sub("", text)
    value = parse_json(text) if text.startswith(("{", "[")) else None
    if isinstance(value, list) and value:
        value = value[-1]
    if isinstance(value, dict):
        return _from_record(value) or Message(text[:_LONGEST], data=True)
    # No refusal is this long, so the line is probably the end of a record that holds a tool's output.
    return Message(text[:_LONGEST], data=len(text) > _LONGEST)


def _from_record(fields: Record) -> Message | None:
    """The part of a JSON record that reports an error, leaving out any answer or tool output."""
    kind = string(fields.get("type"))
    if _TRANSCRIPT.search(kind):
        return None
    if fields.get("is_error") is True:
        said = [fields.get("result"), *items(fields.get("errors"))]
        text = "\n".join(filter(None, map(string, said)))
        return Message(text[:_LONGEST], from_agent=True) if text else None
    marks = " ".join(string(fields.get(name)) for name in ("type", "level", "status", "object")).lower()
    has_code = any(fields.get(name) for name in ("error", "errors", "code", "statusCode", "detail"))
    has_code = has_code or count(fields, "status") >= 400
    if not has_code and "error" not in marks and "fail" not in marks and fields.keys() != {"message"}:
        return None
    report = {name: value for name, value in fields.items() if not _CONTENT.search(name)}
    if failure := record(fields.get("response")).get("error"):
        report["response"] = failure
    from_agent = kind == "turn.failed" or record(fields.get("error")).get("name") == "APIError"
    whole = "error" in kind or "fail" in kind or fields.keys() == {"error"}
    try:
        text = json.dumps(report, ensure_ascii=False)[:_LONGEST]
        return Message(text, error_record=whole, from_agent=from_agent)
    except RecursionError:
        return None
