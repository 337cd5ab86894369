"""Whether costs grow only as the work does, and how soon a plan past a limit is refused.

Each cost is measured at a usual size and at ten times that. Refusals run under a 1 GB cap on memory.
"""

import json

from benchmarks.tools import header, row, scratch, timed
from tests.editing.repository import Repository
from tests.project import FANSUP, toml

RUN = FANSUP, "run", "plan.toml"
CAT = '[[phase]]\nname = "work"\ncommand = ["cat"]\n'


def answer(text):
    def cost(project, scale):
        project.write("answer", text(scale))
        project.shell("cat answer", more='result = "json"')
        return timed(project, *RUN, code=None)

    return cost


def split(project, scale):
    project.write("answer", json.dumps([{"finding": f"number {n} " * 9} for n in range(1000 * scale)]))
    later = '[[phase]]\nname = "each"\nfor_each = { phase = "work", split = "json" }\n'
    later += 'command = ["echo", "{{ source.item }}"]'
    project.shell("cat answer", more='result = "json"\n' + later)
    return timed(project, *RUN)


def unread_logs(project, scale):
    later = (
        '[[phase]]\nname = "a"\nshell = "true"\n[[phase]]\nname = "b"\ncommand = ["echo", "{{ phases.a }}"]'
    )
    project.shell("yes | head -c 1000000", map(str, range(100 * scale)), later)
    return timed(project, *RUN)


def mistyped_id(project, scale):
    project.shell("true", [f"src/some/long/folder/name/module_{n}.py" for n in range(5000 * scale)])
    project.run("--first", "1", code=75)
    return timed(project, FANSUP, "logs", "plan.toml", "work:src/some/long/folder/name/modul_7.py", code=2)


def worktree(project, scale):
    line = f"mkdir new; cd new; seq {1000 * scale} | xargs touch"
    project.shell(line, more="worktree = true")
    Repository(project, {f"old/{n % 100}/{n}": f"{n}" for n in range(1000 * scale)})
    return timed(project, *RUN)


COSTS = {
    "A JSON answer of 72 kB, cut off in a string": answer(lambda scale: '{"a": "' + r"\" " * 24_000 * scale),
    "An answer of 1 MB of stray brackets": answer(lambda scale: "[1x " * 250_000 * scale),
    "One result, split into 1,000 units": split,
    "A summary beside 100 logs of 1 MB that it does not name": unread_logs,
    "A mistyped id among 5,000": mistyped_id,
    "A worktree of 1,000 files, and a commit of 1,000 more": worktree,
}
REFUSALS = {
    "Two loops of 99,999, one inside the other": "prompt = "
    + toml("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
    "`'x' * 10**10`": "prompt = \"{{ 'x' * 10**10 }}\"",
    "21 nested loops": "prompt = " + toml("{% for a in [1] %}" * 21 + "{% endfor %}" * 21),
    "`{a,b}` 28 times in a glob": f'for_each.glob = "{"{a,b}" * 28}"',
    "A file of 5,000,000 lines": 'for_each.file = "lines.txt"',
    "A table of 5,000,000 rows": 'for_each.file = "lines.csv"',
    "5,000,000 JSON Lines": 'for_each.file = "lines.jsonl"',
    "A JSON array of 5,000,000": 'for_each.file = "array.json"',
    "A file of 2 GB": 'for_each.file = "huge.txt"',
    "A command that prints lines without end": 'for_each.command = ["yes"]',
    "A command that prints one endless line": 'for_each.command = ["cat", "/dev/zero"]',
}


def costs():
    header("Work", "As stated", "Ten times as large")
    for name, cost in COSTS.items():
        measured = []
        for scale in 1, 10:
            with scratch() as project:
                measured.append(cost(project, scale))
        row(name, *(f"{one.seconds:.1f} s, {one.megabytes:.0f} MB" for one in measured))


def refusals():
    header("Plan", "Refused after")
    with scratch() as project:
        for file in "lines.txt", "lines.csv", "lines.jsonl":
            (project.path / file).write_text('"id"\n' + "".join(f"{n}\n" for n in range(5_000_000)))
        project.write("array.json", json.dumps(list(range(5_000_000))))
        with (project.path / "huge.txt").open("wb") as file:
            file.truncate(2 * 10**9)
        for name, keys in REFUSALS.items():
            project.plan(CAT + keys)
            capped = "/bin/sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh"
            row(name, f"{timed(project, *capped, *RUN, code=2).seconds:.1f} s")


if __name__ == "__main__":
    costs()
    print()
    refusals()
