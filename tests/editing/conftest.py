import subprocess

import pytest

from tests.editing.repository import GIT, Repository


@pytest.fixture
def repository(project):
    return Repository(project, {"notes.txt": "first\n", "lib/code.txt": "old\n"})


@pytest.fixture
def submodule(project, repository):
    """The repository has a submodule, `vendor`."""
    make = f"git init -q ../up && cd ../up && echo up >up.txt && git add . && {GIT} commit -qm up"
    for line in make, f"{GIT} submodule -q add {project.path.parent}/up vendor":
        subprocess.run(line, shell=True, cwd=project.path, env=project.env, check=True)
    repository.commit()
