"""The events of a run that the cockpit shows as notices."""

from typing import Literal, NamedTuple

from fansup.common.text import plural
from fansup.common.time import format_duration
from fansup.core.events import (
    Event,
    FellBack,
    HealthCheckEnded,
    Noticed,
    OutageBegan,
    OutageEnded,
    ResetMoved,
    Resumed,
    RunStarted,
    Tripped,
)
from fansup.tui.render.format import local_time

Severity = Literal["information", "warning", "error"]


class Notice(NamedTuple):
    text: str
    severity: Severity = "information"
    time: float | None = None


def notice_of(event: Event, now: float, fresh: bool) -> Notice | None:
    """Make a notice of an event. Events carry no time, so an old one is dated only if it has a limit."""
    time = now if fresh else None
    match event:
        case Noticed(message, warning):
            return Notice(message, "warning" if warning else "information", time)
        case RunStarted() if event.changed or event.gone or event.adopted:
            counts = {
                "new": event.new,
                "changed": event.changed,
                "gone": event.gone,
                "adopted": event.adopted,
            }
            told = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
            return Notice(f"Units since the last run: {told}.", time=time)
        case Tripped(limit):
            return Notice(
                f"Limit {limit.id} holds {limit.pool}: {limit.message}", "warning", limit.tripped_at
            )
        case ResetMoved(limit) if limit.resets_at:
            return Notice(f"Limit {limit.id} now resets at {local_time(limit.resets_at, now)}.", time=time)
        case Resumed(limit, requeued):
            text = f"Limit {limit.id} has lifted: {plural(requeued, 'unit')} re-queued."
            return Notice(text, time=limit.closed_at)
        case FellBack(phase, source, to, why):
            cause = {
                "limit": "is at a limit",
                "outage": "is not answering",
                "failure": "has failed a unit",
            }.get(why)
            text = f"{phase} goes on with {to}: {source} {cause}." if cause else f"{phase} is back on {to}."
            return Notice(text, "warning" if cause else "information", time)
        case HealthCheckEnded(pool, units, finding) if units:
            return Notice(
                f"{plural(len(units), 'failure')} on {pool} in doubt. {finding.sentence}", time=time
            )
        case OutageBegan(pool, evidence, _, rule) if rule:
            text = f"{pool} is not answering: {evidence}\nThis rule would explain it:\n{rule}"
            return Notice(text, "warning", time)
        case OutageBegan(pool, evidence):
            return Notice(f"{pool} is not answering: {evidence}", "warning", time)
        case OutageEnded(pool, seconds):
            return Notice(f"{pool} answers again, after {format_duration(seconds)}.", time=time)
    return None
