"""Replaying recorded endings through the adapters."""

import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from fansup.agents.base import NOTHING, Ending
from fansup.agents.registry import load_registry

ADAPTERS = load_registry()
DATA = Path(__file__).parent / "data"
ROWS = [json.loads(line) for path in sorted(DATA.glob("*.jsonl")) for line in path.read_bytes().splitlines()]


def instant(iso):
    return datetime.fromisoformat(iso).timestamp()


NOW = instant("2026-09-14T12:00:00Z")


def ending(exit_code=1, stdout="", stderr=""):
    return Ending(exit_code, stdout, stderr, NOW, ZoneInfo("UTC"))


def feed(reader, *events):
    return [told for event in events for told in reader.feed(json.dumps(event).encode(), NOW)]


def recorded(name):
    return next(row for row in ROWS if row["id"] == name)


def replay(row, earlier=NOTHING):
    """The reader after it has seen the row, the events that it told, and the ending."""
    adapter, now = ADAPTERS[row["agent"]], instant(row["now"])
    reader, events = adapter.reader(earlier), []
    if adapter.structured:
        for line in row["stdout"].encode().splitlines():
            events += reader.feed(line, now)
        for line in row["stderr"].encode().splitlines():
            events += reader.feed_stderr(line, now)
    return reader, events, Ending(row["exit_code"], row["stdout"], row["stderr"], now, ZoneInfo(row["tz"]))
