from collections import Counter

import pytest

from fansup.core.outcomes import TRIPPING
from tests.agents.endings import ROWS, instant, recorded, replay

MISREAD = {
    "probe-claude-is-unavailable-until-your-limit-7": "no word marks it as an error",
    "ollama-unavailable": "the error is logged at the level DEBUG",
    "ollama-runner-gone": "the words are unknown, and there is no status",
    "rare-more-mfa": "the words are unknown, and there is no status",
    "rare-more-key-deleted": "the words are unknown, and the status is 400",
    "rare-more-policy": "nothing tells a policy on the account from one on this request",
    "rare-more-fields-reset": "fields after a dash look like the lines of a diff",
    "neg-grammy-429": "nothing tells this service's throttle from a provider's",
    "neg-selenium-connect": "nothing tells this local server from a provider",
    "neg-auth0-502": "nothing tells this service's outage from a provider's",
}


def case(row):
    reason = MISREAD.get(row["id"])
    marks = [pytest.mark.xfail(strict=True, reason=reason)] if reason else []
    return pytest.param(row, id=row["id"], marks=marks)


def test_each_ending_has_an_id_of_its_own():
    assert [name for name, rows in Counter(row["id"] for row in ROWS).items() if rows > 1] == []


@pytest.mark.parametrize("name", MISREAD)
def test_a_misread_ending_trips_nothing_and_is_not_done(name):
    reader, _, ending = replay(recorded(name))
    assert reader.verdict(ending).outcome not in {*TRIPPING, "done"}


@pytest.mark.parametrize("row", [case(row) for row in ROWS])
def test_an_ending_is_read_as_labelled(row):
    reader, _, ending = replay(row)
    verdict = reader.verdict(ending)
    stated = row["expect"]["resets_at"]
    assert verdict.outcome == row["expect"]["outcome"], verdict
    assert verdict.resets_at == (stated and pytest.approx(instant(stated), abs=2, rel=0))
    assert len(verdict.evidence) <= 300
    assert verdict.evidence.isprintable()
    assert verdict.evidence or verdict.outcome in ("done", "failed")
