"""What the merge queue costs, with real git, and what dependencies cost the gate."""

import time
from random import Random

from benchmarks.tools import header, row, scratch, timed
from fansup.core.phases import PhaseState
from fansup.core.scheduler.decisions import Idle, Start
from tests.core.bench import Bench
from tests.editing.repository import Repository
from tests.project import FANSUP, toml

UNITS, BRANCH = 200, "landed"
RUN = FANSUP, "run", "plan.toml"
IN_THE_QUEUE = "! git symbolic-ref -q HEAD >/dev/null"
CHECK = f"""
if {IN_THE_QUEUE}; then echo >>"$TEST_PROJECT/queue.log"; fi
sleep 2
for claim in *.claim; do [ ! -e "${{claim%.claim}}.rival" ] || exit 1; done
"""
# A unit of a pair avoids the clash if it can see its partner's file. It waits until the partner has started.
WORK = """
set -- $FANSUP_ITEM; echo $1 >$1.txt; [ -n "$2" ] || exit 0
touch "$TEST_PROJECT/go-$2.$3"; until [ $(ls "$TEST_PROJECT"/go-$2.* | wc -l) = 2 ]; do sleep 0.05; done
ls $2.* || touch $2.$3
"""


def checks(clashes, seed):
    """`clashes` units pass their own check, and fail it together with a neighbour."""
    items = [str(number) for number in range(UNITS)]
    for pair in Random(seed).sample(range(0, UNITS, 2), clashes):
        items[pair] += f" pair{pair} claim"
        items[pair + 1] += f" pair{pair} rival"
    with scratch() as project:
        more = f'worktree = true\nland = "{BRANCH}"\ncheck = {toml(CHECK)}'
        project.shell(WORK, items, more, run="concurrency = 8")
        repository = Repository(project, {})
        timed(project, *RUN)
        assert len(repository.git("rev-list", f"main..{BRANCH}").split()) == UNITS
        assert sum(unit.attempts for unit in project.stored().units) == UNITS + clashes
        return len(project.lines("queue.log"))


def own_cost():
    """The seconds that `land` adds to a run for each unit, and those of landing units that are done."""
    line, items = "echo $FANSUP_ITEM >$FANSUP_ITEM.txt", [str(number) for number in range(UNITS)]
    without, files = 'worktree = true\ncheck = ["true"]\n', {f"src/{n}.py": f"{n}\n" for n in range(100)}

    def seconds(*runs):
        with scratch() as project:
            Repository(project, files)
            for more in runs:
                project.shell(line, items, more, run="concurrency = 8")
                yield timed(project, *RUN).seconds / UNITS

    landing = f'{without}land = "{BRANCH}"'
    (plain, later), (at_once,) = seconds(without, landing), seconds(landing)
    return at_once - plain, later


def gate(count):
    """Each unit comes after two others. Small graphs are repeated, to give as many starts."""
    seconds = 0.0
    for _ in range(100_000 // count):
        run = Bench("", [PhaseState("work", has_dependencies=True)], concurrency=8)
        for n in range(count):
            run.add(str(n), after=tuple({str(n // 2), str(n // 3)}) if n else ())
        running, began = [], time.process_time()
        for _ in range(count):
            while not isinstance(decision := run.scheduler.decide(run.now), Idle):
                if isinstance(decision, Start):
                    running.append(decision.unit.id)
            run.end(running.pop(0))
        seconds += time.process_time() - began
        assert run.over
    return seconds / 100_000


def main():
    header("Measure", "Figure")
    row("Checks in the queue, for independent units", ", ".join(str(checks(0, seed)) for seed in range(3)))
    row("The same, if 5% clash", ", ".join(str(checks(UNITS // 20, seed)) for seed in range(3)))
    added, later = own_cost()
    row("What `land` adds to a run, for each unit", f"{added * 1000:.0f} ms")
    row("Landing a finished run, for each unit", f"{later * 1000:.0f} ms")
    for count in 10, 100_000:
        row(f"A start and its end among {count:,} dependent units", f"{gate(count) * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
