"""The migration from format 1, in which a unit's fields were flat, to format 2.

It names old and new fields as text, so that later changes to the records cannot alter it. The first release
stored fewer fields than the second, and what it lacks is worked out here, once.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from fansup.common.json_codec import decoder, encode

Row = dict[str, Any]
_GROUPS = {
    "work": "attempts stage activity warnings by_hand second_chance",
    "times": "queued_at started_at ended_at retry_at seconds",
    "failure": "blameless bad_input doubt",
    "retries": "charged:attempts stalls unknown_errors streaked:in_streak",
    "spent": "tokens tool_calls cost_usd cost_estimated",
    "conversation": "conversation:id began:resumable",
    "routing": "choice floor agent model escalated_for begun_on begun_at",
    "checkout": "cwd prepared worktree clean_starts repository branch base head changed_files landed "
    "landed_head landing sent_back",
    "ran_with": "definition inputs stale",
}
"""The old fields of each record. A colon comes before a field's new name."""
_MOVES = {
    name: (group, renamed or name)
    for group, names in _GROUPS.items()
    for name, _, renamed in (word.partition(":") for word in names.split())
}
_KEPT = {"id", "phase", "item", "position", "source", "choices", "after", "chain", "matrix", "repeat"}
_KEPT |= {"trial_of", "gone", "state", "reason", "limit", "follow_ups"}
_REJECTIONS = {"mends": "check", "schema_retries_used": "schema", "land_retries_used": "landing"}
_ADVICE = re.compile(r"(?=; `fansup| This comes from the result of )|\Z")
_MERGE_NOTE = re.compile(r"(?=\n\nThat branch (?:has been|is being) merged into your worktree)|\Z")
_EXITED = re.compile(r"exited \d+(?:: |$)")
_decode: Callable[[str], Row] = decoder()


def group_into_records(db: sqlite3.Connection) -> None:
    for rowid, id, record in db.execute("SELECT rowid, id, record FROM units").fetchall():
        unit, latest = _decode(record), {}
        rows = db.execute("SELECT rowid, record FROM attempts WHERE unit = ? ORDER BY number", [id])
        for place, attempt in rows.fetchall():
            latest = _attempt(_decode(attempt), unit)
            db.execute("UPDATE attempts SET record = ? WHERE rowid = ?", [encode(latest).decode(), place])
        db.execute(
            "UPDATE units SET record = ? WHERE rowid = ?", [encode(_unit(unit, latest)).decode(), rowid]
        )
    totals = "'launches', json_extract(value, '$.launches'), 'spent', json_remove(value, '$.launches')"
    db.execute(f"UPDATE meta SET key = 'health checks', value = json_object({totals}) WHERE key = 'controls'")


def _attempt(old: Row, unit: Row) -> Row:
    spent = {name: old.pop(name) for name in _GROUPS["spent"].split() if name in old}
    if "pool" not in old:
        old["pool"], old["family"] = unit.get("pool", "command"), unit.get("family", "")
    old["custom_agent"] = old.pop("agent_definition", None)
    if not (old.get("model") or old["agent"] == "command" or old["custom_agent"]):
        old["model"] = dict(pairwise(old["argv"])).get("--model")
    if old.get("evidence", "").startswith("the check"):
        old["rejected_by"] = "check"
    return old | {"spent": spent, "evidence": _ADVICE.split(old.get("evidence", ""), 1)[0]}


def _unit(old: Row, latest: Row) -> Row:
    if old.get("escalated_for"):
        old["escalated_for"] = _ADVICE.split(old["escalated_for"], 1)[0]
    if latest and not old.get("agent"):
        old["agent"], old["model"] = latest["agent"], latest.get("model")
    if old.get("warning") and not old.get("warnings"):
        old["warnings"] = {"agent": old["warning"]}
    new: Row = defaultdict(dict, {name: value for name, value in old.items() if name in _KEPT})
    for name in old.keys() & _MOVES.keys():
        group, renamed = _MOVES[name]
        new[group][renamed] = old[name]
    if old.get("stage") == "land" and (latest.get("outcome") or not latest):
        new["work"]["has_output"] = True
    if not old.get("choices"):
        pool, family = old.get("pool", "command"), old.get("family", "")
        new["choices"] = [
            {"agent": old.get("agent", pool), "model": old.get("model"), "pool": pool, "family": family}
        ]
    if rejections := [kind for name, kind in _REJECTIONS.items() for _ in range(old.get(name, 0))]:
        new["retries"]["rejections"] = rejections
    if error := old.get("error"):
        message, advice = _ADVICE.split(error, 1)
        words = message[exited.end() :] if (exited := _EXITED.match(message)) else None
        new["failure"] |= {"message": message, "advice": advice, "words": words}
        new["failure"]["in_its_check"] = message.startswith("the check")
    if (feedback := old.get("feedback")) is not None:
        kind = "landing" if old.get("sent_back") else "schema" if old.get("misfit") else "check"
        text, note = _MERGE_NOTE.split(feedback, 1)
        new["conversation"]["feedback"] = {"kind": kind, "text": text, "merge_note": note}
    return dict(new)
