"""The readers, the logs and the prices together, on what the real CLIs printed and logged.

Each file in `logs/` is one conversation with the simulated provider: an attempt with a subagent, and a
resume of one request. Request N had 10,000 + 1,000 N tokens of input and 700 + N of output. Of its input,
3,000 were read from the cache and 2,000 written to it.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fansup.agents.base import NOTHING, CostKnown, Spent
from fansup.agents.meter import Charge, Meter, Tokens, size
from fansup.common.time import Now
from fansup.engine.attempt.own_log import OwnLog
from fansup.engine.attempt.prices import Prices
from fansup.journal.rows import Attempt
from fansup.plan.schema import Price
from tests.agents.endings import ADAPTERS, feed, instant

AGENTS = [name for name, adapter in ADAPTERS.items() if adapter.cost_known is CostKnown.AS_IT_GOES]
PRICE = Price(input=100, cached_input=10, cache_write=125, output=500)
MODELS = {"claude": "sonnet", "codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}
RESUMED_AT = {
    "claude": "2027-01-02T15:28:20.372Z",
    "codex": "2027-01-02T15:32:50.884Z",
    "gemini": "2027-01-02T15:28:35.352Z",
    "opencode": "2027-01-02T15:28:43.320Z",
    "copilot": "2027-01-02T15:28:50.320Z",
    "qwen": "2027-01-02T15:28:55.936Z",
}


def requests(agent, attempt):
    first = 6 if agent == "codex" else 5
    return range(1, first + 1) if attempt == 1 else [first + 1]


def tokens(numbers):
    return sum(10_700 + 1001 * n for n in numbers)


def dollars(agent, numbers):
    written = 0 if agent in ("gemini", "qwen") else 2000
    return (
        sum((7000 + 1000 * n - written) * 100 + 30_000 + written * 125 + (700 + n) * 500 for n in numbers)
        / 1e6
    )


def replay(agent, folder, attempt=1, earlier=NOTHING, killed=False):
    """Lay out the logs as they were at the end of the attempt, and read them after its output."""
    rows = list(map(json.loads, (Path(__file__).parent / "logs" / f"{agent}.jsonl").read_text().splitlines()))
    resumed_at = instant(RESUMED_AT[agent])
    since, until = (0, resumed_at) if attempt == 1 else (resumed_at, 2 * resumed_at)
    for row in rows:
        if "file" in row and instant(row["entry"].get("timestamp", "2000-01-01")) < until:
            (folder / row["file"]).parent.mkdir(parents=True, exist_ok=True)
            with (folder / row["file"]).open("a") as file:
                print(json.dumps(row["entry"]), file=file)
        elif "table" in row and row["row"].get("time_created", 0) < until * 1000:
            (folder / "opencode").mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(folder / "opencode/opencode.db", isolation_level=None)) as database:
                database.execute(f"CREATE TABLE IF NOT EXISTS {row['table']} ({','.join(row['row'])})")
                database.execute(f"INSERT INTO {row['table']} VALUES (:{',:'.join(row['row'])})", row["row"])
    events = [row["event"] for row in rows if row.get("attempt") == attempt]
    reader = ADAPTERS[agent].reader(earlier)
    feed(reader, *events[: -1 if killed else None])
    record = Attempt("a", attempt, agent, [], "/home/user/project", "", since)
    record.config_folder, record.conversation = str(folder), events[-1].get("sessionId")
    OwnLog(ADAPTERS[agent], record, reader, is_local=True).read(Now(0, 0), whole=True)
    return reader


def spending(agent, reader, prices=None, warn=pytest.fail):
    model = MODELS.get(agent, "claude-sonnet-4-5")
    return Prices(lambda: {model: PRICE} if prices is None else prices, warn).spending(
        reader, ADAPTERS[agent], model
    )


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("agent", AGENTS)
def test_each_request_counts_once_at_the_plans_price_whether_or_not_a_total_came(agent, killed, tmp_path):
    first = spending(agent, replay(agent, tmp_path / "1", killed=killed))
    second = spending(agent, replay(agent, tmp_path / "2", 2, Spent(first.tokens, first.cost_usd)))

    for attempt, spent in enumerate((first, second), 1):
        served = requests(agent, attempt)
        # Without its last line, opencode is in a step, which its database has already and which it guesses.
        guessed = [2] if (agent, attempt, killed) == ("opencode", 1, True) else []
        assert spent.tokens == tokens([*served, *guessed])
        assert (spent.cost_usd, spent.cost_estimated) == (
            pytest.approx(dollars(agent, [*served, *guessed])),
            True,
        )


@pytest.mark.parametrize(("agent", "cost"), [("claude", 0.14165), ("opencode", 0.214725)])
def test_an_agents_own_total_is_no_estimate(agent, cost, tmp_path):
    spent = spending(agent, replay(agent, tmp_path), {})
    assert (spent.cost_usd, spent.cost_estimated) == (pytest.approx(cost), False)


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "qwen"])
def test_without_its_log_an_agents_total_still_counts(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(ADAPTERS[agent], "own_log", lambda *where: None)
    first = replay(agent, tmp_path / "1")
    second = replay(agent, tmp_path / "2", 2, Spent(first.tokens))
    assert first.tokens == tokens([1, 2, 3, 6] if agent == "codex" else requests(agent, 1))
    assert second.tokens == tokens(requests(agent, 2))


def claude(model, usage, *more, asked="claude-opus-5-6"):
    reader = ADAPTERS["claude"].reader()
    message = {"id": "1", "model": model, "usage": usage, "content": [{"type": "text", "text": "x" * 4000}]}
    feed(
        reader,
        {"type": "system", "subtype": "init", "model": asked},
        *more,
        {"type": "assistant", "message": message},
    )
    return reader


def test_claude_pays_double_for_an_hour_in_the_cache_and_its_output_is_guessed():
    written = {
        "cache_creation_input_tokens": 3_000_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1_000_000},
    }
    spent = spending("claude", claude("claude-opus-5-6", written | {"output_tokens": 1}), {})
    assert (spent.cost_usd, spent.cost_estimated) == (pytest.approx(2 * 5 + 8 + 0.02), True)


def test_a_price_holds_under_a_vendors_own_name_for_the_model_but_not_for_a_fallback():
    usage, prices = {"input_tokens": 1_000_000}, {"glm-4.6": Price(input=7, output=0)}
    fallback = {"type": "system", "subtype": "model_fallback", "fallback_model": "claude-haiku-4-5"}
    assert spending("claude", claude("GLM-4.6-0901", usage, asked="glm-4.6"), prices).cost_usd == 7
    assert (
        spending("claude", claude("claude-haiku-4-5", usage, fallback, asked="glm-4.6"), prices).cost_usd
        == 1.005
    )


def test_claude_on_an_unlisted_model_is_priced_as_opus_until_its_total_comes():
    killed = spending("claude", claude("novel", {"input_tokens": 9000}), {})
    assert (killed.tokens, killed.cost_usd, killed.cost_estimated) == (10_000, 0.07, True)

    reader, new = ADAPTERS["claude"].reader(Spent(10_000)), {"novel": {"inputTokens": 5000, "costUSD": 1}}
    total = {"total_cost_usd": 3, "modelUsage": {"novel": {"inputTokens": 15_000, "costUSD": 3}}}
    feed(reader, {"type": "result", "model_usage_since_last_result": new, **total})
    assert (reader.tokens, spending("claude", reader, {}).cost_usd) == (5000, 3)


def test_requests_after_a_total_add_to_it():
    meter = Meter()
    meter.request("1", Charge("a", Tokens(input=100, output=1)))
    meter.reported = [Charge("a[1m]", Tokens(input=100, output=50), 2)]
    assert meter.charges == meter.reported
    meter.request("2", Charge("a", Tokens(input=100, output=1)))
    assert size(meter.charges) == 251


def test_a_database_that_cannot_be_read_fails_nothing(tmp_path):
    (tmp_path / "opencode").mkdir()
    (tmp_path / "opencode/opencode.db").write_text("This is no database. " * 100)
    reader = ADAPTERS["opencode"].reader()
    reader.conversation = "ses_1"
    attempt = Attempt("a", 1, "opencode", [], "/", "", 0, config_folder=str(tmp_path))
    assert OwnLog(ADAPTERS["opencode"], attempt, reader, is_local=True).read(Now(0, 0), whole=True) is None


def test_a_command_or_a_model_that_the_plan_prices_needs_no_table():
    script = """
import sys, threading
from fansup.agents.registry import load_registry
from fansup.engine.assembly import Prices
from fansup.plan.schema import Price
prices = Prices(lambda: {"mine": Price(input=1, output=1)}, print)
prices.prepare(load_registry()["command"], None)
prices.prepare(load_registry()["codex"], "mine")
assert threading.active_count() == 1 and "genai_prices" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
