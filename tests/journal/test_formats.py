"""Journals of every format, and those that cannot be read.

stored/N holds a run as format N left it, with what `status` and `results` said of it then.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fansup.core.model import Unit
from fansup.journal import schema
from fansup.journal.database import Journal, Unwritable
from fansup.journal.folder import RunFolder

STORED = Path(__file__).with_name("stored")


def restore(project, version=schema.VERSION):
    shutil.copytree(STORED / str(version), project.path, dirs_exist_ok=True)
    project.folder.path.parent.mkdir()
    (project.path / "state").rename(project.folder.path)


def holds(now, then):
    """Fields may have been added since."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_stored_run_opens_whole_and_carries_on(project, version):
    restore(project, version)
    results = project.fansup("results", "plan.toml", "--json").stdout.splitlines()
    assert holds(project.status(), json.loads((project.path / "status.json").read_text()))
    assert holds([*map(json.loads, results)], [*map(json.loads, project.lines("results.jsonl"))])

    assert "0 new, 0 changed, 0 gone" in project.run(env={"RESET": "1"}, code=1)
    assert list(project.states().values()) == ["done", "done", "failed", "done", "done", "cancelled"]
    fresh, continued = project.lines("calls")
    assert fresh.endswith("<- held")
    assert "--resume the-conversation" in continued


def test_an_older_format_is_read_unchanged_and_migrated_by_its_next_writer(project, monkeypatch):
    restore(project)
    before = project.folder.journal.read_bytes()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "INSERT INTO meta VALUES ('added', '7')"])
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    for opened in Journal.read, Journal.write, Journal.write:
        with opened(project.folder) as journal:
            assert (journal.get("added", int), len(journal.units())) == (7, 6)
        assert (project.folder.journal.read_bytes() == before) == (opened == Journal.read)


def newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {schema.VERSION + 1}")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (newer, "written by a newer fansup"),
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
    ],
)
def test_a_newer_or_damaged_journal_is_left_untouched(project, spoil, said):
    restore(project)
    spoil(project.folder.journal)
    before = project.folder.journal.read_bytes()
    for verb in "run", "status":
        assert said in project.fansup(verb, "plan.toml", code=2).stderr
    assert project.folder.journal.read_bytes() == before

    project.run("--fresh", "--first", "1", code=75)
    assert [path.read_bytes() for path in project.folder.path.glob("earlier/*/journal.db")] == [before]


def test_changes_outlast_a_commit_that_fails(tmp_path):
    folder = RunFolder(tmp_path)
    with Journal.write(folder) as journal:
        journal.put_units({"a": Unit("a", "work", item="x" * 100_000)})
        journal._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(Unwritable, match="full"):
            journal.commit()
        journal._db.execute("PRAGMA max_page_count = 1000")
        journal.commit()
    with Journal.read(folder) as journal:
        assert [unit.id for unit in journal.units()] == ["a"]
