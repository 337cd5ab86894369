"""What fansup counts for each CLI, against what the provider served it."""

import json
import os
import signal
import threading
import time

import pytest

from fansup.simulator.replies import Answer, Shell, ToolCall, Tools, Usage, UsageLimit
from tests.project import eventually
from tests.real import clis
from tests.real.test_runs import MAY_RUN_COMMANDS, plan
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}


def priced(agent):
    return f'prompt = "Go."\npermissions = "all"\n[prices."{clis.MODELS[agent]}"]\ninput = 100\noutput = 1000'


PART = "Do part 7."
TASK = {"description": "One part", "prompt": PART}
SPAWN = {
    "claude": ToolCall("Agent", TASK | {"subagent_type": "general-purpose", "run_in_background": False}),
    "codex": ToolCall("multi_agent_v1.spawn_agent", {"message": PART}),
    "gemini": ToolCall("invoke_agent", {"agent_name": "generalist", "prompt": PART}),
    "opencode": ToolCall("task", TASK | {"subagent_type": "general"}),
    "copilot": ToolCall("task", TASK | {"name": "part", "agent_type": "general-purpose", "mode": "sync"}),
    "qwen": ToolCall("agent", TASK | {"subagent_type": "general-purpose", "run_in_background": False}),
}
PRICES = "input = 100\ncached_input = 10\ncache_write = 125\noutput = 500"


class Work:
    """A script of two commands, a subagent with `turns` commands of its own, and an answer that is held."""

    def __init__(self, agent, second="true", turns=1, delay=0):
        self.agent, self.second, self.turns, self.delay = agent, second, turns, delay
        self.served, self.asked = [], 0
        self.held, self.released, self.part_done = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, request):
        done = len(request.tool_results)
        # Gemini's wire format has no cache writes, and Qwen does not tell them from other input.
        written = 0 if self.agent in ("gemini", "qwen") else 2000
        tokens = {
            "input_tokens": 20_000 + 1000 * len(self.served),
            "cached_tokens": 12_000,
            "written_tokens": written,
            "output_tokens": 700,
        }
        if self.released.is_set():
            reply = Answer(**tokens)
        elif PART in request.user_text and done < self.turns:
            reply = Shell("true", delay=self.delay, **tokens)
        elif PART in request.user_text:
            complete = ToolCall("complete_task", {"result": {"response": "Done."}})
            reply = Tools([complete], **tokens) if self.agent == "gemini" else Answer(**tokens)
        elif done < 3:
            reply = (
                Tools([SPAWN[self.agent]], **tokens)
                if done == 2
                else Shell(("true", self.second)[done], **tokens)
            )
        else:
            self.part_done.wait(30)
            self.asked += 1
            asked = self.asked
            self.held.set()
            self.released.wait(60)
            if asked != self.asked:
                return Answer()
            reply = Answer(**tokens)
        self.served.append(reply)
        if PART in request.user_text and done >= self.turns:
            self.part_done.set()
        return reply

    def drop_held(self):
        """The agent that made the held request is gone, so that request is never served."""
        self.asked += 1
        self.released.set()

    @property
    def tokens(self):
        return sum(one.input_tokens + one.output_tokens for one in self.served)

    def cost(self, plain=100, cached=10, written=125, output=500):
        return (
            sum(
                (one.input_tokens - one.cached_tokens - one.written_tokens) * plain
                + one.cached_tokens * cached
                + one.written_tokens * written
                + one.output_tokens * output
                for one in self.served
            )
            / 1e6
        )


def start(project, provider, more="", prices=PRICES):
    agent = provider.script.agent
    permissions = MAY_RUN_COMMANDS.get(agent, 'permissions = "all"')
    prices = prices and f'[prices."{clis.MODELS[agent]}"]\n{prices}'
    plan(project, agent, provider, f'prompt = "Go."\n{permissions}\n{more}\n{prices}', subscription=False)
    return project.start()


def counted(project):
    unit = project.units()["work"]
    return unit["tokens"], unit["cost_usd"], unit["cost_estimated"]


def served(work):
    return work.tokens, pytest.approx(work.cost()), True


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_each_request_is_priced_as_it_arrives_and_once_across_a_stop(project, agent):
    with Provider(work := Work(agent)) as provider:
        run = start(project, provider)
        assert work.held.wait(60)
        eventually(lambda: counted(project) == served(work))
        project.fansup("stop", "plan.toml")
        run.wait()
        assert (len(work.served), counted(project)) == (5, served(work))
        work.drop_held()
        project.run()

    assert (len(work.served), counted(project)) == (6, served(work))


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_an_adopted_attempt_ends_with_the_list_price_of_all_that_it_was_served(project, agent):
    listed = {"claude": (2, 0.1, 2.5, 10), "codex": (5, 0.5, 5, 30), "gemini": (1.5, 0.15, 0, 7.5)}
    with Provider(work := Work(agent)) as provider:
        run = start(project, provider, prices="")
        assert work.held.wait(60)
        eventually(lambda: counted(project)[0] == work.tokens)
        run.kill()
        run.wait()
        threading.Timer(2, work.released.set).start()
        project.run()

    cost = pytest.approx(work.cost(*listed.get(agent, (3, 0.3, 3.75, 15))), rel=0.001)
    assert counted(project) == (work.tokens, cost, agent not in ("claude", "opencode"))
    assert project.units()["work"]["attempts"] == 1


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_an_agent_that_is_killed_in_a_tool_keeps_its_cost(project, agent):
    with Provider(work := Work(agent, second="sleep 1; touch began; sleep 30")) as provider:
        project.write("wrapper", f'#!/bin/sh\necho $$ > agent\nexec {agent} "$@"\n', executable=True)
        run = start(project, provider, 'program = ["./wrapper"]')
        eventually(lambda: (project.path / "began").exists())
        project.ctl("pause")
        os.kill(int(project.lines("agent")[0]), signal.SIGKILL)
        eventually(lambda: project.states()["work"] != "running")
        tokens, cost, _ = counted(project)
        project.fansup("stop", "plan.toml")
        run.wait()

    # opencode tells a request's usage only after its tools, so the request before it stands in.
    assert (tokens, cost) == pytest.approx(
        (work.tokens, work.cost()), rel=0.05 if agent == "opencode" else 1e-6
    )


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_an_agent_that_prints_nothing_is_not_idle_while_its_subagent_works(project, agent):
    with Provider(work := Work(agent, turns=12, delay=1)) as provider:
        run = start(project, provider, 'idle_timeout = "10s"')
        assert work.held.wait(60)
        work.released.set()
        run.wait()

    assert (project.states(), project.units()["work"]["attempts"]) == ({"work": "done"}, 1)


def test_opencode_on_a_model_with_no_price_has_no_dollars_in_its_forecast(project):
    with Provider(in_turn(Answer())) as provider:
        plan(
            project,
            "opencode",
            provider,
            'prompt = "Go."\nfor_each = ["a", "b"]\nargs = ["-m", "anthropic/mine"]',
        )
        config = json.loads(project.env["OPENCODE_CONFIG_CONTENT"])
        config["provider"]["anthropic"]["models"] = {"mine": {}}
        project.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        output = project.run("--first", "1", code=75)

    assert "the one left will take about" in output
    assert "anthropic/mine has no known price" in output
    assert "$" not in output


def test_codex_pays_once_for_what_it_did_before_a_limit(project):
    with Provider(
        in_turn(Shell("true", **TOKENS), UsageLimit(time.time() + 9000), Answer(**TOKENS))
    ) as provider:
        plan(project, "codex", provider, priced("codex"))
        project.run("--on-limit", "exit", code=75)
        assert project.units()["work"]["cost_usd"] == pytest.approx(2)
        project.run()

    assert project.units()["work"]["cost_usd"] == pytest.approx(4)


def test_codex_has_a_gauge_that_a_reserve_goes_by(project):
    with Provider(in_turn(Answer(usage=Usage(0.9, time.time() + 9000)))) as provider:
        more = 'prompt = "Go."\nfor_each = ["a", "b"]'
        plan(project, "codex", provider, more, run="concurrency = 1", limits="reserve = 0.2")
        assert "90% of five_hour is used" in project.run("--on-limit", "exit", code=75)

    assert project.states() == {"work:a": "done", "work:b": "skipped"}
    assert project.units()["work:a"]["cost_usd"] > 0


def test_claude_on_another_vendors_model_has_the_plans_price(project):
    with Provider(in_turn(Answer(**TOKENS))) as provider:
        more = 'prompt = "Go."\nargs = ["--model", "glm-4.6"]\n[prices."glm-4.6"]\ninput = 0.6\noutput = 2'
        plan(project, "claude", provider, more, subscription=False)
        project.run()

    assert counted(project) == (11_000, pytest.approx(0.008), True)
