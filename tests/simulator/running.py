"""Running the simulated agent to its end."""

import json
import subprocess
from dataclasses import dataclass

from fansup.simulator.demo import AGENT


@dataclass
class Ending:
    code: int
    events: list
    stderr: str

    @property
    def result(self):
        return self.events[-1]

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]


def run_agent(url, *arguments, prompt="Do the task.", **env):
    env.setdefault("CLAUDE_CODE_MAX_RETRIES", 0)
    ended = subprocess.run(
        [*AGENT, "-p", "--output-format", "stream-json", "--verbose", *arguments],
        env={"ANTHROPIC_BASE_URL": url, **{name: str(value) for name, value in env.items()}},
        input=prompt,
        capture_output=True,
        encoding="utf-8",
    )
    return Ending(ended.returncode, [json.loads(line) for line in ended.stdout.splitlines()], ended.stderr)
