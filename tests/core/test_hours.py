"""`run.hours`, on a virtual clock in a zone with daylight saving."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from fansup.core.hours import Hours, _next_change
from tests.core.bench import Bench

HOUR = 3600
BERLIN = ZoneInfo("Europe/Berlin")
NIGHT = Hours.parse("22:00-07:00")


@pytest.fixture(autouse=True)
def _in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        _next_change.cache_clear()
        yield
    time.tzset()


def wall(text, fold=0):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=BERLIN, fold=fold).timestamp()


def bench_at(text, **settings):
    bench = Bench(hours=NIGHT, **settings)
    bench.now = bench.now._replace(wall=wall(text))
    return bench


@pytest.mark.parametrize("text", ["22:00-07:00", " 22:00 – 7:00 ", "22-7"])
def test_hours_as_people_type_them(text):
    assert Hours.parse(text) == Hours(22 * 60, 7 * 60)


@pytest.mark.parametrize(
    "text", ["", "22:00", "10pm-7am", "25:00-07:00", "22:60-07:00", "7-7", "0-24", "1-2,3-4"]
)
def test_a_bad_value_is_refused(text):
    with pytest.raises(ValueError, match=r"24-hour clock|starts when it ends"):
        Hours.parse(text)


@pytest.mark.parametrize(
    ("hours", "at", "opens"),
    [
        ("22:00-07:00", "01-05 21:59:59", "01-05 22:00"),
        ("22:00-07:00", "01-05 22:00", None),
        ("22:00-07:00", "01-06 06:59:59", None),
        ("22:00-07:00", "01-06 07:00", "01-06 22:00"),
        ("18:00-24:00", "01-06 00:00", "01-06 18:00"),
        ("09:00-17:00", "03-27 17:00", "03-28 09:00"),
        ("02:30-05:00", "03-28 01:00", "03-28 03:00"),
        ("02:00-03:00", "03-28 01:00", "03-29 02:00"),
        ("09:00-17:00", "10-30 17:00", "10-31 09:00"),
    ],
)
def test_when_they_open_through_midnight_and_daylight_saving(hours, at, opens):
    assert Hours.parse(hours).opens_at(wall(at)) == (opens and wall(opens))


@pytest.mark.parametrize(
    ("at", "work", "takes"),
    [
        ("01-05 23:00", 8, 8),
        ("01-05 23:00", 9, 24),
        ("01-05 12:00", 1, 11),
        ("01-05 12:00", 19, 59),
        ("03-27 22:00", 9, 24),
    ],
)
def test_work_is_stretched_over_the_nights(at, work, takes):
    assert NIGHT.stretch(wall(at), work * HOUR) == takes * HOUR


def test_running_units_finish_and_the_run_waits_whatever_max_wait_says():
    bench = bench_at("01-06 06:59", max_wait=60)
    assert bench.starts() == "ab"
    bench.wait(120).end("a"), bench.end("b")
    bench.scheduler.take_changes()

    assert (bench.starts(), bench.over) == ("", False)
    overview = bench.scheduler.overview(bench.now)
    assert overview.why == "it is outside run.hours; work resumes at 22:00"
    assert overview.opens_at == wall("01-06 22:00") < overview.ends_at < wall("01-06 22:10")
    assert bench.wait(overview.opens_at - bench.now.wall).starts() == "cd"


def test_a_machine_that_wakes_goes_by_the_wall_clock():
    bench = bench_at("01-06 12:00", concurrency=1)
    for at, started in ("01-06 23:00", "a"), ("01-07 08:00", ""):
        bench.now = bench.now._replace(wall=wall(at))
        assert bench.starts() == started
        bench.end("a") if started else None


@pytest.mark.parametrize(
    ("settings", "over"),
    [({"on_limit": "exit"}, True), ({"deadline": HOUR}, True), ({"deadline": 11 * HOUR}, False)],
)
def test_a_run_that_may_not_wait_ends(settings, over):
    assert bench_at("01-06 12:00", **settings).over == over


def test_the_day_does_not_count_toward_the_wait_for_a_limit():
    bench = bench_at("01-06 06:59", concurrency=1)
    bench.end(bench.starts(), "quota", resets_in=HOUR)
    assert not bench.wait(15 * HOUR).over
    bench.end(bench.wait(60).starts(), "quota", resets_in=HOUR)
    assert not bench.over
