"""Ending the agents of a run that has no supervisor. It needs no plan, so a broken plan cannot prevent it."""

import time
from contextlib import suppress

from fansup.engine.run import mark_prefix
from fansup.journal.database import Journal, Unwritable
from fansup.journal.folder import RunFolder
from fansup.journal.rows import Intent
from fansup.process.locks import is_held
from fansup.process.reaper import ProcessReaper


def end_orphans(folder: RunFolder) -> int:
    """For the holder of the run's lock. Returns how many children there were."""
    with Journal.write(folder) as journal:
        prefix = mark_prefix(folder, journal.get("id", str) or "")
        for attempt in journal.open_attempts():
            if is_held(folder.step(attempt.unit, attempt.number) / "exit"):
                attempt.intent = attempt.intent or Intent.STOP
                journal.put_attempt(attempt)
        with suppress(Unwritable):
            journal.commit()
    reaper = ProcessReaper()
    count = reaper.terminate_all(prefix, time.monotonic())
    while reaper.is_pending():
        reaper.sweep(time.monotonic())
        time.sleep(0.02)
    return count
