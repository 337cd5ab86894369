import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fansup.classify.reset_time import find_reset, read_reset
from tests.agents.endings import NOW, instant

ZONES = [
    ZoneInfo(name)
    for name in (
        "UTC",
        "America/New_York",
        "America/St_Johns",
        "America/Argentina/Buenos_Aires",
        "America/Port-au-Prince",
        "America/Santiago",
        "Europe/Berlin",
        "Europe/Kiev",
        "Asia/Calcutta",
        "Asia/Kathmandu",
        "Australia/Lord_Howe",
        "Pacific/Auckland",
        "Pacific/Kiritimati",
        "US/Pacific",
        "Etc/GMT+5",
        "Singapore",
    )
]
HOUR, DAY = 60, 24 * 60
QUICK = settings(max_examples=60)

# Any minute of four years, and the days around a year's end, a leap day and changes of the clocks.
EDGES = ["2026-03-07", "2026-03-28", "2026-04-04", "2026-10-24", "2026-10-31", "2026-12-30", "2028-02-27"]
nows = st.one_of(
    st.integers(0, 4 * 365 * DAY).map(lambda minutes: instant("2026-01-01T00:00Z") + minutes * 60),
    st.builds(
        lambda day, m: instant(f"{day}T00:00Z") + m * 60, st.sampled_from(EDGES), st.integers(0, 2 * DAY)
    ),
)


def reset_time(text, now, zone=None):
    reset = find_reset(text, now, zone)
    return reset and reset.at


def clock(at):
    return f"{at.hour % 12 or 12}{f':{at:%M}' if at.minute else ''}{'am' if at.hour < 12 else 'pm'}"


def ordinal(day):
    return f"{day}{'th' if 11 <= day <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


# How each form is written, and how many minutes ahead it can tell without doubt.
LOCAL_FORMS = {
    "clock": (lambda at: f"resets {clock(at)}", 22 * HOUR),
    "spaced clock": (lambda at: f"try again at {at:%I:%M %p}", 22 * HOUR),
    "24 hours": (lambda at: f"blocked until {at:%H:%M}", 22 * HOUR),
    "weekday": (lambda at: f"resets {at:%a} {clock(at)}", 6 * DAY),
    "weekday last": (lambda at: f"resets at {clock(at)} on {at:%A}", 6 * DAY),
    "date": (lambda at: f"resets {at:%b} {at.day}, {clock(at)}", 300 * DAY),
    "date at": (lambda at: f"resets on {at:%B} {at.day} at {clock(at)}", 300 * DAY),
    "day first": (lambda at: f"resets {at.day} {at:%b %Y %H:%M}", 400 * DAY),
    "ordinal": (lambda at: f"try again at {at:%b} {ordinal(at.day)}, {at:%Y %I:%M %p}", 400 * DAY),
    "numeric": (lambda at: f"you will regain access on {at:%Y-%m-%d} at {at:%H:%M}", 400 * DAY),
}
ABSOLUTE_FORMS = {
    "epoch": lambda at: f"usage limit reached|{at.timestamp():.0f}",
    "epoch field": lambda at: f'{{"resets_at": {at.timestamp():.0f}}}',
    "milliseconds": lambda at: f'"X-RateLimit-Reset":"{at.timestamp() * 1000:.0f}"',
    "iso": lambda at: f"resets at {at.isoformat()}.",
    "iso utc": lambda at: f"resets at {at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.000Z}",
    "offset": lambda at: f"resets {at:%b %d, %I:%M %p} GMT{at:%z}",
    "http": lambda at: f"Retry-After: {at.astimezone(UTC):%a, %d %b %Y %H:%M:%S} GMT",
}
DURATIONS = {
    "compact": lambda d, h, m, s: f"will reset after {d * 24 + h}h{m}m{s}s.",
    "words": lambda d, h, m, s: f"try again in {d} days {h} hours {m} minutes {s} seconds.",
    "list": lambda d, h, m, s: f"please wait {d} days, {h} hrs, {m} min and {s} sec before retrying",
    "field": lambda d, h, m, s: f"'resets_in_seconds': {((d * 24 + h) * 60 + m) * 60 + s},",
}


@pytest.mark.parametrize("form", LOCAL_FORMS)
@QUICK
@given(now=nows, zone=st.sampled_from(ZONES), other=st.sampled_from(ZONES), data=st.data())
def test_a_local_time_is_read_back_in_the_named_zone_or_else_the_machines(form, now, zone, other, data):
    write, reach = LOCAL_FORMS[form]
    at = datetime.fromtimestamp(now + 60 * data.draw(st.integers(1, reach)), zone)
    later_of_two = at.replace(fold=1).timestamp()
    assert reset_time(f"{write(at)} ({zone.key})", now, other) == later_of_two
    assert reset_time(f"{write(at)}. Upgrade for more.", now, zone) == later_of_two


@pytest.mark.parametrize("form", ABSOLUTE_FORMS)
@QUICK
@given(now=nows, zone=st.sampled_from(ZONES), other=st.sampled_from(ZONES), ahead=st.integers(1, 300 * DAY))
def test_an_absolute_time_is_read_back_in_any_zone(form, now, zone, other, ahead):
    at = datetime.fromtimestamp(now + 60 * ahead, zone)
    assert reset_time(ABSOLUTE_FORMS[form](at), now, other) == at.timestamp()


@pytest.mark.parametrize("form", DURATIONS)
@QUICK
@given(now=nows, zone=st.sampled_from(ZONES), parts=st.tuples(*(st.integers(0, n) for n in (30, 23, 59, 59))))
def test_a_duration_is_read_back(form, now, zone, parts):
    days, hours, minutes, seconds = parts
    wait = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()
    assert reset_time(DURATIONS[form](*parts), now, zone) == now + wait


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resets 11:56am", "2026-09-14T11:56Z"),
        ("resets 11:50am", "2026-09-15T11:50Z"),
        ("resets Sep 13, 6pm", "2026-09-13T18:00Z"),
        ("resets at noon tomorrow", "2026-09-15T12:00Z"),
        ("resets at 9 p.m. JST", "2026-09-14T12:00Z"),
        ("resets 9pm (UTC+5:30)", "2026-09-14T15:30Z"),
        ("resets on 01.10.2026", "2026-10-01T00:00Z"),
        ("resets on 25/09/2026 08:00", "2026-09-25T08:00Z"),
        ("try again in an hour", "2026-09-14T13:00Z"),
        ("try again in 1:30:00", "2026-09-14T13:30Z"),
        ("retryDelayMs: 60000", "2026-09-14T12:01Z"),
    ],
)
def test_rarer_forms_are_read(text, expected):
    assert reset_time(text, NOW, UTC) == instant(expected)


@pytest.mark.parametrize(
    "text",
    [
        "try again at Feb 30th, 2027 3:00 PM",
        "try again at 3:00 PM on 31 Vendémiaire",
        "resets 3pm (Mars/Olympus)",
        "resets 25:61",
        "try again in 999999999 days",
        "try again later",
        "retry 3 of 10",
        "connection reset at 12:30:01",
        "your 5 hour limit was reached at 11:00",
    ],
)
def test_what_cannot_be_read_gives_no_time(text):
    assert reset_time(text, NOW, UTC) is None


def test_the_machines_own_abbreviation_outranks_the_common_one():
    assert reset_time("resets 9pm CST", NOW, ZoneInfo("Asia/Shanghai")) == instant("2026-09-14T13:00Z")
    assert reset_time("resets 9pm CST", NOW, UTC) == instant("2026-09-15T03:00Z")


def test_the_machines_zone_is_right_across_a_change_of_the_clocks(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        winter, repeated = reset_time("resets Nov 3, 9am", NOW), reset_time("resets Nov 1, 1:30am", NOW)
    time.tzset()
    assert (winter, repeated) == (instant("2026-11-03T14:00Z"), instant("2026-11-01T06:30Z"))


@pytest.mark.parametrize(("value", "wait"), [("90", 90), ("in 2h", 7200), ("1pm", 3600), ("1789387260", 60)])
def test_a_bare_value_needs_no_words_before_it(value, wait):
    assert read_reset(value, NOW, UTC).at == NOW + wait


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("You've hit your session limit · resets 11:50am", "2026-09-14T11:50Z"),
        ("5-hour limit reached ∙ resets 11pm", "2026-09-13T23:00Z"),
        ("Your 12 hour quota resets at 9:00", "2026-09-14T09:00Z"),
        ("Hourly limit reached, try again at 11:30", "2026-09-14T11:30Z"),
        ("60 requests per minute exceeded, blocked until 11:50", "2026-09-14T11:50Z"),
        ("Daily limit reached, resets Mon 9am", "2026-09-14T09:00Z"),
        ("Daily limit reached, resets Sat 9am", "2026-09-12T09:00Z"),
    ],
)
def test_a_time_beyond_the_length_of_its_window_is_in_the_past(text, expected):
    assert reset_time(text, NOW, UTC) == instant(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("You've hit your session limit · resets 5:30pm", "2026-09-14T17:30Z"),
        ("You've hit your weekly limit · resets 11:50am", "2026-09-15T11:50Z"),
        ("Session limit and weekly limit reached · resets 11:50am", "2026-09-15T11:50Z"),
        ("Daily limit reached, resets 11:50am", "2026-09-15T11:50Z"),
        ("5-hour limit reached, resets Sep 16, 9am", "2026-09-16T09:00Z"),
        ("5-hour limit reached, resets tomorrow at 9am", "2026-09-15T09:00Z"),
    ],
)
def test_a_time_that_fits_its_window_or_names_its_day_stands(text, expected):
    assert reset_time(text, NOW, UTC) == instant(expected)
