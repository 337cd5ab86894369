import gc
from uuid import uuid4

import pytest
from hypothesis import settings

from fansup.common import masking
from tests.project import Project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules and the collected tests live to the end, so the garbage collector need not walk them."""
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path.resolve() / "project")
    yield project
    project.close()


@pytest.fixture(autouse=True)
def _no_known_credentials():
    """A plan that one test loads must not have its keys masked in another."""
    masking.forget()


@pytest.fixture(autouse=True)
def _own_account_store(tmp_path_factory, monkeypatch):
    """No test may touch the developer's store, even one that passes this process's environment on."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid4().hex))
