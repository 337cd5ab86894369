from itertools import pairwise

import pytest

from fansup.simulator.account import Account, Refusal
from fansup.simulator.workload import conversation

OVERLOADED = Refusal("overloaded")


def test_an_account_without_limits_accepts_everything():
    account = Account()
    assert not any(account.admit(0) for _ in range(1000))
    assert (account.accepted, account.used(0), account.resets_at(0)) == (1000, 0, None)


@pytest.mark.parametrize(("refusals_count", "afterwards"), [(True, OVERLOADED), (False, None)])
def test_refused_requests_prolong_a_burst_only_where_they_count(refusals_count, afterwards):
    account = Account(burst=(2, 1.0), refusals_count=refusals_count)
    assert [account.admit(now) for now in (0, 0.1, 0.8, 0.9)] == [None, None, OVERLOADED, OVERLOADED]
    assert account.admit(1.2) == afterwards


def test_a_release_makes_room_under_the_ceiling():
    account = Account(ceiling=2)
    assert [account.admit(0) for _ in range(3)] == [None, None, OVERLOADED]
    account.release()
    assert account.admit(0) is None


def test_a_release_without_a_request_is_a_mistake():
    with pytest.raises(ValueError, match="in flight"):
        Account().release()


def test_an_empty_bucket_has_a_token_at_the_time_it_states():
    account = Account(bucket=(2, 0.3))
    assert [account.admit(1000) for _ in range(2)] == [None, None]
    refusal = account.admit(1001)
    assert refusal == Refusal("throttled", pytest.approx(1000 + 1 / 0.3))
    assert account.admit(refusal.resets_at) is None


@pytest.mark.parametrize(
    ("limits", "kind"),
    [
        ({"bucket": (1, 1), "retry_after": False}, "throttled"),
        ({"bucket": (1, 1), "status": 529}, "overloaded"),
        ({"ceiling": 1, "status": 429}, "throttled"),
        ({"burst": (1, 1), "status": 429}, "throttled"),
    ],
)
def test_a_limit_can_refuse_with_either_status_and_state_no_time(limits, kind):
    account = Account(**limits)
    assert [account.admit(0) for _ in range(2)] == [None, Refusal(kind)]


@pytest.mark.parametrize("limits", [{"bucket": (2, 1)}, {"ceiling": 2}])
def test_a_limit_changes_at_its_time(limits):
    account = Account(**limits, change=(10, 3))

    def room(now):
        accepted = sum(account.admit(now) is None for _ in range(20))
        for _ in range(accepted):
            account.release()
        return accepted

    assert room(100) == room(109) == 2
    room(110)
    assert room(120) == 6


def test_an_idle_bucket_fills_only_to_its_capacity():
    account = Account(bucket=(2, 1))
    account.admit(0)
    assert [account.admit(100) is None for _ in range(3)] == [True, True, False]


def test_random_overload_has_its_rate_and_repeats_with_the_seed():
    def refusals(seed):
        account = Account(overload_rate=0.05, seed=seed)
        return [now for now in range(4000) if account.admit(now)]

    assert 160 < len(refusals(1)) < 240
    assert refusals(1) == refusals(1) != refusals(2)


def test_the_quota_resets_counting_from_when_it_was_spent():
    account = Account(quota=(2, 60))
    account.admit(0)
    assert account.used(0) == 0.5
    account.admit(10)
    assert account.admit(69) == Refusal("quota", 70)
    assert (account.used(69), account.used(70)) == (1, 0)
    assert account.admit(70) is None
    assert (account.accepted, account.refused) == (3, {"quota": 1})


def test_an_outage_counts_from_the_first_request():
    account = Account(outage=(5, 10))
    assert [account.admit(now) for now in (100, 104, 105, 109, 110)] == [None, None, *[OVERLOADED] * 2, None]


def test_only_the_start_of_a_conversation_counts_toward_a_burst():
    account = Account(burst=(1, 10))
    assert [account.admit(now, who) for now, who in enumerate("aab")] == [None, None, OVERLOADED]


def test_cached_input_is_free_until_the_cache_expires():
    account = Account(input_tokens=(1000, 0.001), cache_lifetime=300)
    assert account.admit(0, "a", 800) is None
    assert account.admit(299, "a", 900) is None
    assert account.cached(598, "a") == 900
    assert account.admit(599, "a", 901).kind == "throttled"


def test_a_spell_fills_the_end_of_each_period():
    account = Account(spells=(1, 2, 10))
    assert [now for now in range(20) if account.admit(now)] == [8, 9, 18, 19]


def test_a_conversation_grows_and_is_the_same_for_its_seed():
    lengths = [len(conversation(str(seed))) for seed in range(300)]
    assert 5 <= min(lengths) < 10
    assert 35 < max(lengths) <= 40
    turns = conversation("a")
    assert turns == conversation("a")
    assert all(one.input_tokens < later.input_tokens and one.tool for one, later in pairwise(turns))
    assert not turns[-1].tool
