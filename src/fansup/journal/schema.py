"""The journal's format, and the way from each released format to the next.

Never edit a step that has been released: add one, and keep a run of the old format in tests/journal/stored.
"""

import sqlite3
from collections.abc import Callable

from fansup.journal.format_2 import group_into_records
from fansup.journal.format_3 import record_what_was_used

APPLICATION_ID = 0x46414E53

_TABLES = """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

    CREATE TABLE units (
        id TEXT PRIMARY KEY,
        phase TEXT NOT NULL,
        state TEXT NOT NULL,
        record TEXT NOT NULL
    );

    CREATE TABLE attempts (
        unit TEXT NOT NULL,
        number INTEGER NOT NULL,
        outcome TEXT,
        record TEXT NOT NULL,
        PRIMARY KEY (unit, number)
    );

    CREATE TABLE results (unit TEXT PRIMARY KEY, is_json INTEGER NOT NULL, text TEXT, file TEXT);

    CREATE TABLE limits (id TEXT PRIMARY KEY, record TEXT NOT NULL);

    CREATE TABLE moments (time REAL NOT NULL, kind TEXT NOT NULL, unit TEXT NOT NULL);
"""


def _create(db: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";"):
        db.execute(statement)


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create, group_into_records, record_what_was_used]
VERSION = len(MIGRATIONS)
