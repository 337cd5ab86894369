"""The migration to format 3, which keeps earlier results and records what each unit used."""

import sqlite3
from typing import Any

from fansup.common.json_codec import decoder, encode

_FORMER_RESULTS = """
    CREATE TABLE former_results (
        unit TEXT NOT NULL,
        number INTEGER NOT NULL,
        record TEXT NOT NULL,
        is_json INTEGER NOT NULL,
        text TEXT,
        file TEXT,
        PRIMARY KEY (unit, number)
    )
"""
_UNKNOWN = "unknown"
"""No digest equals this, so a unit that had been marked as changed stays so."""


def record_what_was_used(db: sqlite3.Connection) -> None:
    db.execute(_FORMER_RESULTS)
    sql = "SELECT rowid, record FROM units WHERE json_extract(record, '$.ran_with.definition') IS NOT NULL"
    for rowid, record in db.execute(sql).fetchall():
        unit: dict[str, Any] = decoder()(record)
        ran_with = unit["ran_with"]
        if ran_with.pop("stale", False):
            earlier = filter(None, [unit.get("source"), *unit.get("after", ())])
            ran_with |= {"definition": _UNKNOWN, "is_changed": True}
            ran_with["used"] = {id: {"result": _UNKNOWN} for id in earlier}
            unit.get("work", {}).get("warnings", {}).pop("stale", None)
        else:
            ran_with["is_unrecorded"] = True
        db.execute("UPDATE units SET record = ? WHERE rowid = ?", [encode(unit).decode(), rowid])
