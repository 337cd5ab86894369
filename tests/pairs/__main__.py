"""`python -m tests.pairs [COUNT [FIRST]]` checks that many draws, and keeps the folder of each that fails."""

import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.pairs.oracle import check_draw
from tests.project import Project


def passes(seed):
    folder = Path(tempfile.mkdtemp(prefix=f"pairs-{seed}-")).resolve()
    try:
        with closing(Project(folder / "used")) as project, closing(Project(folder / "fresh")) as other:
            check_draw(project, other, seed)
    except Exception:
        print(f"Seed {seed} failed, in {folder}:\n{traceback.format_exc(-1)}", flush=True)
        return False
    shutil.rmtree(folder)
    return True


def main(count="1000", first="0"):
    with ProcessPoolExecutor() as pool:
        passed = sum(pool.map(passes, range(int(first), int(first) + int(count))))
    print(f"{passed} of {count} draws passed.")
    return passed < int(count)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
