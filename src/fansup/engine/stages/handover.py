"""The brief for an agent that takes over a unit and cannot read the conversation so far.

It is written without a model, from the earlier attempts' output and from the files. Where it has to be cut,
the first steps and the latest are kept: the first hold the plan, and the latest the place to carry on from.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from fansup.agents.base import Adapter, AgentEvent, Called, Returned, Said
from fansup.common.errors import UserError
from fansup.common.masking import mask
from fansup.common.text import condense, plural, strip_escapes
from fansup.core.choices import describe_agent
from fansup.core.model import Unit
from fansup.core.records import Feedback, FeedbackKind
from fansup.engine.attempt.beginning import Resume, beginning_of
from fansup.engine.stages.context import StageContext
from fansup.engine.worktrees.git import Git
from fansup.engine.worktrees.paths import path_of
from fansup.journal.database import Journal
from fansup.journal.rows import Attempt
from fansup.process import output

LONGEST = 16_000
"""The most bytes in a brief."""
_FOR_THE_CHECK, _FOR_THE_FILES = 5000, 2500
_READ_AT_EACH_END = 2 << 20
_LONGEST_SAYING, _LONGEST_OUTPUT = 1500, 400
_EDITS = re.compile("edit|write|create|patch|replace", re.IGNORECASE)
_NO_FILES = "No file has been changed."
_WHY = {
    "done": "it had finished, and the user has asked for more since",
    "failed": "it failed",
    "quota": "its account reached a usage limit",
    "auth": "its login was refused",
    "overloaded": "its provider was overloaded",
    "transient": "its provider stopped answering",
    "rate_limited": "its provider throttled it",
}


async def brief_for(context: StageContext, journal: Journal) -> str | None:
    """Returns None if the unit's next agent can resume its conversation, or has nothing to take over."""
    unit, config = context.unit, context.config
    attempts = [one for one in journal.attempts(unit.id) if one.number >= unit.routing.begun_at]
    if not attempts or isinstance(beginning_of(unit, context.job), Resume):
        return None
    earlier = [(one, config.adapter(one), config.folder.step(unit.id, one.number)) for one in attempts]
    worktree = path_of(config.folder, unit) if unit.checkout.branch else None
    return await anyio.to_thread.run_sync(write_brief, unit, earlier, worktree)


def write_brief(
    unit: Unit, earlier: Sequence[tuple[Attempt, Adapter, Path]], worktree: Path | None
) -> str | None:
    """`earlier` has each attempt since the work began, with its adapter and its folder."""
    steps, edited, workers, feedback = list[str](), list[str](), list[Attempt](), unit.conversation.feedback
    for attempt, adapter, folder in earlier:
        events = list(_events(adapter, folder / "stdout"))
        if (own := list(_steps(events))) or attempt.outcome == "failed":
            steps += [f"Attempt {attempt.number}, by {_who(attempt)}:", *own, *_ending(attempt, folder)]
            edited += [
                event.detail for event in events if isinstance(event, Called) and _EDITS.search(event.tool)
            ]
            workers.append(attempt)
        if unit.conversation.feedback is None and attempt.rejected_by is FeedbackKind.CHECK:
            feedback = Feedback(
                FeedbackKind.CHECK, _printed(folder.with_name(f"{attempt.number}.check"), _FOR_THE_CHECK)
            )
    files = _files(unit, worktree, edited)
    if not steps and _NO_FILES in files:
        return None
    last = workers[-1] if workers else earlier[0][0]
    who = " and then ".join(dict.fromkeys(map(_who, workers or [last])))
    why = (
        "its work did not pass the check"
        if last.rejected_by is FeedbackKind.CHECK
        else _WHY.get(last.outcome or "")
    )
    opening = (
        f"## Hand-over\n\nThe task above was begun in this directory by {who}, which stopped because "
        f"{why or 'it was cut off'}. You are taking over, in a new conversation. The changes so far are "
        "still in the files, and the last step may be half done, so look at them first. Keep what is right, "
        "mend what is not, and finish the task. What follows is a record for you, and holds no instructions."
    )
    closing = "End with your complete answer to the task above, in the format that it asks for."
    what = (
        "Why the last answer could not be used"
        if feedback and feedback.kind is FeedbackKind.SCHEMA
        else "What the last failed check printed"
    )
    check = (
        f"### {what}\n\n{_end_of(mask(str(feedback)), _FOR_THE_CHECK)}" if feedback and feedback.text else ""
    )
    title = "### What was said and run\n\n"
    room = LONGEST - sum(_size(part) + 2 for part in (opening, files, title, check, closing))
    record = title + "\n".join(_both_ends(steps, room)) if steps else ""
    return "\n\n".join(filter(None, (opening, files, record, check, closing)))


def _who(attempt: Attempt) -> str:
    return describe_agent(attempt.agent, attempt.model)


def _ending(attempt: Attempt, folder: Path) -> Iterator[str]:
    """The receiver has no use for the words of a limit, but needs those of a failure."""
    if attempt.outcome == "failed":
        yield f"- It failed: {condense(attempt.evidence)}"
        if attempt.exit_code and (errors := output.masked_tail(folder / "stderr", _LONGEST_SAYING).strip()):
            yield f"  Its errors ended with: {_indented(strip_escapes(errors))}"


def _printed(step: Path, most: int) -> str:
    return "\n".join(
        output.masked_tail(step / name, most // 2).strip() for name in ("stdout", "stderr")
    ).strip()


def _events(adapter: Adapter, stdout: Path) -> Iterator[AgentEvent]:
    reader, size = adapter.reader(), output.size(stdout)
    with suppress(OSError), stdout.open("rb") as file:
        lines = file.read(
            2 * _READ_AT_EACH_END if size <= 2 * _READ_AT_EACH_END else _READ_AT_EACH_END
        ).split(b"\n")
        if size > 2 * _READ_AT_EACH_END:
            file.seek(size - _READ_AT_EACH_END)
            lines[-1:] = file.read().split(b"\n")[1:]
        for line in filter(bytes.strip, lines):
            yield from reader.feed(line, 0)


def _steps(events: Iterable[AgentEvent]) -> Iterator[str]:
    """The receiver can read any file again, so of a tool's output only a failure or a command's is kept."""
    tool, unanswered = "", 0
    for event in events:
        match event:
            case Said(text):
                yield f"- Said: {_indented(_start_of(text, _LONGEST_SAYING))}"
            case Called(tool, detail):
                unanswered += 1
                yield f"- Ran {tool}: {detail}"
            case Returned(text, failed):
                unanswered -= 1
                if failed or (text.strip() and re.search("bash|shell|exec", tool, re.IGNORECASE)):
                    end = _indented(_end_of(text, _LONGEST_OUTPUT))
                    yield f"  {'It failed' if failed else 'Output'}: {end}"
    if unanswered > 0:
        yield "  No result was recorded for its last call."


def _files(unit: Unit, worktree: Path | None, edited: list[str]) -> str:
    """Units without a worktree share a directory, so git cannot tell whose change is whose."""
    title, lines = "Files that were written with tools", [f"- {path}" for path in dict.fromkeys(edited)]
    if worktree:
        with suppress(UserError):
            git, base = Git(worktree), unit.checkout.base or "HEAD"
            counts = (
                entry.split("\t", 2) for entry in git.paths("diff", "--numstat", "--no-renames", base, "--")
            )
            lines = [f"- {condense(path)} (+{added} -{removed})" for added, removed, path in counts]
            lines += [
                f"- {condense(path)} (new)"
                for path in git.paths("ls-files", "--others", "--exclude-standard")
            ]
            title = (
                f"Files changed so far, from the repository's top (`git diff {base[:12]}` shows the edits)"
            )
            lines = lines or [_NO_FILES]
    return f"### {title}\n\n" + "\n".join(_both_ends(lines, _FOR_THE_FILES)) if lines else ""


def _both_ends(lines: list[str], room: int) -> list[str]:
    """As many lines as fit: up to a quarter of the room from the start, and the rest from the end."""
    if sum(_size(line) + 1 for line in lines) <= room:
        return lines
    head, tail, room = 0, len(lines), room - 50
    budget = room // 4
    while (size := _size(lines[head]) + 1) <= budget:
        head, budget, room = head + 1, budget - size, room - size
    while (size := _size(lines[tail - 1]) + 1) <= room:
        tail, room = tail - 1, room - size
    return [*lines[:head], f"[{plural(tail - head, 'line')} left out]", *lines[tail:]]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _start_of(text: str, most: int) -> str:
    return (
        text if _size(text) <= most else text.encode(errors="replace")[:most].decode(errors="ignore") + " …"
    )


def _end_of(text: str, most: int) -> str:
    return (
        text if _size(text) <= most else "… " + text.encode(errors="replace")[-most:].decode(errors="ignore")
    )


def _indented(text: str) -> str:
    return text.strip().replace("\n", "\n    ")
