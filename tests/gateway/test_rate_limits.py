"""Pacing by a provider's headers. The policy is tested on a virtual clock."""

import asyncio
from random import Random

import pytest

from fansup.gateway.apis import anthropic, chat, openai
from fansup.gateway.pacing.buckets import AnswerTokens, Buckets, Cost, Reading, Resource
from fansup.gateway.pacing.limiter import Ask, Limiter
from fansup.simulator.account import Account
from fansup.simulator.replies import Answer, RateLimit
from tests.gateway.simulation import FanOut, a_minute, least_time, now, on_virtual_time
from tests.project import eventually

UNITS = 40


@pytest.mark.parametrize("limits", [{"bucket": a_minute(12)}, {"input_tokens": a_minute(50_000)}], ids=str)
def test_the_whole_limit_is_used_and_hardly_a_request_is_refused(limits):
    fan_out = FanOut(Account(**limits), UNITS)
    assert fan_out.run() < 1.05 * least_time(limits, UNITS, 0)
    assert fan_out.refused < 0.02 * fan_out.sent
    assert max(fan_out.waits) < 200


def test_room_is_left_for_a_client_that_the_gateway_cannot_see():
    fan_out = FanOut(Account(bucket=a_minute(30)), UNITS, others=0.25)
    assert fan_out.run() < 1.1 * least_time({"bucket": a_minute(15)}, UNITS, 0)
    assert fan_out.refused < 0.03 * fan_out.sent


def changing(**fields):
    return lambda readings: {name: one._replace(**fields) for name, one in readings.items()}


def four_in_five_missing():
    rng = Random(0)
    return lambda readings: readings if rng.random() < 0.2 else {}


@pytest.mark.parametrize(
    "garble",
    [changing(full_in=None), changing(full_in=-5), changing(full_in=1e9), four_in_five_missing()],
    ids=["no reset", "a past reset", "a distant reset", "mostly missing"],
)
def test_poor_headers_still_pace(garble):
    fan_out = FanOut(Account(bucket=a_minute(30)), UNITS, garble=garble)
    assert fan_out.run() < 1.1 * FanOut(Account(bucket=a_minute(30)), UNITS).run()
    assert fan_out.refused < 0.05 * fan_out.sent


@pytest.mark.parametrize("garble", [changing(limit=0), changing(remaining=None), changing(remaining=1e12)])
def test_nonsense_holds_nothing_back(garble):
    fan_out = FanOut(Account(bucket=a_minute(10_000)), 10, garble=garble)
    fan_out.run()
    assert max(fan_out.waits) == 0


def test_a_limit_that_is_enforced_by_the_second_is_met_by_spacing():
    def by_the_minute(readings):
        return {"requests": Reading(Resource.REQUESTS, 60, 58, 2)}

    fan_out = FanOut(Account(bucket=(2, 1)), UNITS, garble=by_the_minute)
    assert fan_out.run() < 1.15 * least_time({"bucket": (2, 1)}, UNITS, 0)
    assert fan_out.refused < 0.1 * fan_out.sent


def spent(kind=Resource.REQUESTS, limit=6):
    limiter = Limiter()
    first = Ask("", 0, False, 0, 0)
    limiter.replied(limiter.sent(first), {"it": Reading(kind, limit, 0, 60)}, served=True, throttled=False)
    return limiter


async def send(limiter, first=False, at=0, patience=270):
    await asyncio.sleep(at)
    ask = Ask("", 0, first, now(), now() + patience)
    limiter.expected_wait(ask)
    await limiter.wait_for_room(ask)
    limiter.sent(ask)
    return round(now())


def test_conversations_under_way_go_first_but_not_for_ever():
    async def main():
        limiter = spent()
        later = (send(limiter, at=at) for at in (1, 2, 19, 29, 39, 49))
        return await asyncio.gather(send(limiter, first=True), *later)

    assert on_virtual_time(main()) == [50, 10, 20, 30, 40, 60, 70]


def test_a_request_goes_at_its_deadline_whatever_the_headers_said():
    async def main():
        return await send(spent(limit=1), patience=9)

    assert on_virtual_time(main()) == 9


def test_output_is_charged_when_an_answer_ends():
    async def main():
        limiter, ask = spent(Resource.OUTPUT, 6000), Ask("", 100, False, 0, 0)
        limiter.ended(ask, limiter.sent(ask), AnswerTokens(25, 0, 1000))
        return await send(limiter)

    # 100 tokens a second make up for that answer, for one like it, and for a reserve of 120.
    assert on_virtual_time(main()) == 21


def test_a_reading_that_a_later_one_has_overtaken_is_ignored():
    buckets = Buckets()
    slow, quick = (buckets.charge(Cost(1), at) for at in (0, 1))
    buckets.read(quick, {"it": Reading(Resource.REQUESTS, 6, 0, 60)})
    buckets.read(slow, {"it": Reading(Resource.REQUESTS, 6, 5, 10)})
    assert buckets.wait(Cost(1), 1) == 10


def test_each_vendors_headers_are_read():
    theirs = {"limit": "450000", "remaining": "12000", "reset": "1970-01-01T00:01:00Z"}
    headers = {f"anthropic-ratelimit-input-tokens-{name}": value for name, value in theirs.items()}
    assert anthropic.readings(headers, 2) == {"input-tokens": (Resource.INPUT, 450_000, 12_000, 58)}
    theirs = {"limit": "500", "remaining": "-1", "reset": "6m0.5s"}
    headers = {f"x-ratelimit-{name}-requests": value for name, value in theirs.items()}
    assert openai.readings(headers, 0) == {"requests": (Resource.REQUESTS, 500, None, 360.5)}


def test_a_spent_limit_holds_only_its_own_account_and_model(rig):
    rig.start(Answer(rate_limits=[RateLimit("requests", 1, 0, 60)]))
    rig.ask()
    with rig.dial({"x-api-key": rig.client.headers["x-api-key"]}):
        eventually(lambda: rig.notes.crowded)
        assert rig.ask(model="another").status_code == rig.ask({"x-api-key": "another"}).status_code == 200
        assert len(rig.provider.requests) == 3
    eventually(lambda: not rig.notes.now_waiting["a"])


def test_tokens_are_estimated_from_what_the_last_answer_reported(rig):
    rig.start(Answer(input_tokens=50_000, rate_limits=[RateLimit("input-tokens", 100_000, 0, 2)]))
    rig.ask()
    rig.ask()
    assert rig.notes.waits == 1
    assert rig.provider.requests[1].time > rig.provider.requests[0].time + 0.9


@pytest.mark.parametrize("full_in", [47_520, 1.8e9], ids=["a daily limit", "a time in place of a duration"])
def test_a_refusal_that_a_slow_bucket_does_not_explain_holds_nothing_for_long(full_in):
    buckets, readings = Buckets(), {"it": Reading(Resource.REQUESTS, 1000, 450, full_in)}
    buckets.read(buckets.charge(Cost(1), 0), readings)
    buckets.refused(Cost(1), readings, 0, 1)
    buckets.charge(Cost(1), 2)
    assert buckets.wait(Cost(1), 2) < 0.1


def test_a_daily_limit_that_has_run_out_is_believed():
    buckets, readings = Buckets(), {"it": Reading(Resource.REQUESTS, 1000, 0, 86_400)}
    buckets.read(buckets.charge(Cost(1), 0), readings)
    buckets.refused(Cost(1), readings, 0, 0)
    assert buckets.wait(Cost(1), 0) == pytest.approx(86.4)


def test_requests_that_were_refused_together_add_to_the_reserve_once():
    buckets, readings = Buckets(), {"it": Reading(Resource.REQUESTS, 60, 0, 60)}
    buckets.read(buckets.charge(Cost(1), 0), readings)
    for _ in range(6):
        buckets.refused(Cost(1), readings, 0, 1)
    assert buckets.wait(Cost(1), 1) < 7


def test_openai_counts_the_cap_on_output_in_advance():
    async def main():
        outline = chat.outline("", {}, b'{"max_completion_tokens": 3000}')
        return spent(Resource.TOKENS, 6000).expected_wait(Ask("", 0, False, 0, 270, outline.prepaid))

    assert on_virtual_time(main()) == pytest.approx(31.2)
