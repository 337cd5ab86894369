"""Costs that must grow no faster than the job: conflicts in one file, and `inputs` in a large repository."""

from benchmarks.tools import header, row, scratch, timed
from tests.editing.repository import Repository
from tests.project import FANSUP

RUN = FANSUP, "run", "plan.toml"
FILES, READERS = 20_000, 60


def conflicts(count):
    """All units are done before any lands, so each but the first conflicts, and is run again on the tip."""
    with scratch() as project:
        repository = Repository(project, {"notes.txt": ""})
        for keys in "worktree = true", 'worktree = true\nland = "all"':
            project.shell("echo $FANSUP_ITEM >>notes.txt", map(str, range(count)), keys)
            cost = timed(project, *RUN)
        assert len(repository.show("all", "notes.txt").split()) == count
        return cost.cpu_seconds


def inputs(*patterns):
    with scratch() as project:
        files = {f"src/{n // 100}/{n}.py": "" for n in range(FILES)}
        Repository(project, files | {f"docs/{n}.md": "" for n in range(10)})
        for pattern in patterns:
            project.shell("true", map(str, range(READERS)), f'inputs = ["{pattern}"]')
            yield timed(project, *RUN, "--fresh").cpu_seconds


def main():
    header("Measure", "Processor time")
    for count in 10, 30, 100:
        row(f"Landing {count} units that conflict in one file", f"{conflicts(count):.1f} s")
    patterns = "docs/0.md", "docs/*.md"
    for pattern, seconds in zip(patterns, inputs(*patterns), strict=True):
        row(f'{READERS} units with `inputs = ["{pattern}"]`, among {FILES:,} files', f"{seconds:.1f} s")


if __name__ == "__main__":
    main()
