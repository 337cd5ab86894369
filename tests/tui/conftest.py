import pytest

from tests.tui.driving import Stage


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def quick_frames(monkeypatch):
    monkeypatch.setattr("fansup.tui.app.FRAME", 0.05)
    monkeypatch.setattr("fansup.tui.connection.RECONNECT_EVERY", 0.05)


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    stage.close()
