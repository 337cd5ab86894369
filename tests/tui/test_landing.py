"""What the cockpit shows of a real run that lands its units."""

import pytest

from tests.editing.repository import Repository
from tests.editing.test_landing import BRANCH, LAND, OWN_FILE, WAIT_IN_THE_QUEUE
from tests.project import toml
from tests.tui.driving import watching

pytestmark = pytest.mark.anyio


async def test_the_queue_a_units_diff_and_what_a_unit_waits_for(project):
    project.write("tasks.csv", "id,after\nfirst,\nsecond,first\n")
    line = OWN_FILE.replace("$FANSUP_ITEM", "$FANSUP_ATTEMPT")
    each = 'for_each = { file = "tasks.csv", after = "after" }'
    project.plan(
        f'[[phase]]\nname = "work"\n{each}\nshell = {toml(line)}\n{LAND}check = {toml(WAIT_IN_THE_QUEUE)}'
    )
    Repository(project, {})
    project.start()

    async with watching(project) as seat:
        await seat.sees(f"{BRANCH}.*1 being checked")
        await seat.sees("work:second +waits for first")
        await seat.press("enter", "tab", "tab", "tab", "tab")
        await seat.sees(r"(?s)1\.txt.*\+1")
        project.touch("go")
        await seat.press("escape")
        await seat.sees("2 done")
