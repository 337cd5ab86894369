"""How much of a rate limit the gateway uses, and how often it is refused.

`python -m benchmarks.rate_limits [SEEDS]` runs the gateway's limiter on a virtual clock, and then real
processes, 25 times faster than life, with the gateway and without it.
"""

import sys
import time
from dataclasses import replace
from multiprocessing import Pool
from statistics import median

from benchmarks.tools import header, row, scratch, timed
from fansup.simulator.account import Account
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Shell, ToolCall, Tools
from fansup.simulator.scripts import metered
from fansup.simulator.workload import conversation
from tests.core.simulation import policy
from tests.gateway.simulation import STAGGER, FanOut, a_minute, least_time
from tests.project import FANSUP
from tests.simulator.scripts import working

UNITS, REAL_UNITS, CAP, SPEED, FIRST_SEED = 300, 150, 64, 25, 300
BYTES_A_TOKEN = 4
SCENARIOS = {
    "40 requests a minute": {"bucket": a_minute(40)},
    "80 requests a minute": {"bucket": a_minute(80)},
    "150,000 input tokens a minute": {"input_tokens": a_minute(150_000)},
    "300,000 input tokens a minute": {"input_tokens": a_minute(300_000)},
    "80 requests and 250,000 tokens": {"bucket": a_minute(80), "input_tokens": a_minute(250_000)},
}
WITH_PROCESSES = "80 requests a minute", "300,000 input tokens a minute"
OTHERS = 30
"""The requests a minute of another client, which the gateway does not see."""


def simulated(job):
    limits, others, seed = job
    fan_out = FanOut(Account(**limits), UNITS, CAP, seed, others=others / 60)
    left = {"bucket": a_minute(limits["bucket"][0] - others)} if others else limits
    return fan_out.run() / least_time(left, UNITS, seed), fan_out.refused / fan_out.sent


def real(limits, seed, gateway):
    """The time is from the first request to the end of the last."""
    account, times = Account(**limits), []

    def turns(request):
        return conversation(f"{seed}/{request.user_text.partition(' ')[0]}")

    def padded(request):
        """The agent sends this text back, so its requests grow as their tokens do."""
        reply, number = working(turns, SPEED)(request), len(request.tool_results)
        times.append(time.monotonic() + reply.delay)
        if not isinstance(reply, Shell):
            return reply
        growth = turns(request)[number + 1].input_tokens - reply.input_tokens
        tools = Tools([ToolCall("Bash", {"command": reply.command})], "x" * BYTES_A_TOKEN * growth)
        return replace(tools, delay=reply.delay, input_tokens=reply.input_tokens)

    backoff, firsts = policy().backoff, (conversation(f"{seed}/{n}")[0] for n in range(REAL_UNITS))
    prompts = [f"{n} {'x' * BYTES_A_TOKEN * first.input_tokens}" for n, first in enumerate(firsts)]
    with scratch() as project, Provider(metered(account, padded, SPEED), record=False) as provider:
        for number, prompt in enumerate(prompts):
            project.write(f"{number}.md", prompt)
        project.env["SIMULATED_SPEED"] = str(SPEED)
        run = f"concurrency = {CAP}\nstagger = {STAGGER / SPEED}\ngateway = {str(gateway).lower()}"
        retry = f"base = {backoff.base / SPEED}\nmax = {backoff.longest / SPEED}"
        project.agents(provider, map(str, range(REAL_UNITS)), run=run, retry=retry)
        plan = project.path / "plan.toml"
        plan.write_text(plan.read_text().replace('prompt = "{{ item }}"', 'prompt_file = "{{ item }}.md"'))
        timed(project, FANSUP, "run", "plan.toml")
    refused = account.refused.total()
    seconds = (max(times) - min(times)) * SPEED
    return seconds / least_time(limits, REAL_UNITS, seed), refused / (refused + account.accepted)


def cells(runs):
    times, refused = zip(*runs, strict=True)
    return f"{median(times):.2f} ({max(times):.2f})", f"{median(refused):.1%}"


def main(count="3"):
    seeds = range(FIRST_SEED, FIRST_SEED + int(count))
    jobs = {name: (limits, 0) for name, limits in SCENARIOS.items()}
    jobs[f"80 requests, {OTHERS} of them another client's"] = {"bucket": a_minute(80)}, OTHERS
    header("Limit, on a virtual clock", "Time ÷ least", "Refused")
    with Pool() as pool:
        for name, job in jobs.items():
            row(name, *cells(pool.map(simulated, [(*job, seed) for seed in seeds])))
    print()
    header("Limit, with real processes", "Gateway", "Time ÷ least", "Refused")
    for name in WITH_PROCESSES:
        for gateway in (True, False):
            row(
                name,
                "yes" if gateway else "no",
                *cells(real(SCENARIOS[name], seed, gateway) for seed in seeds),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
