"""The user's place on the review page, which is kept in the run's state folder."""

from contextlib import suppress

import msgspec

from fansup.journal.folder import RunFolder

_NAME = "review.json"


class Bookmark(msgspec.Struct, frozen=True):
    unit: str | None = None
    line: int = 0
    by_size: bool = False


def load_bookmark(folder: RunFolder) -> Bookmark:
    try:
        return msgspec.json.decode((folder.path / _NAME).read_bytes(), type=Bookmark)
    except (OSError, ValueError):
        return Bookmark()


def save_bookmark(folder: RunFolder, bookmark: Bookmark) -> None:
    with suppress(OSError, ValueError):
        (folder.path / _NAME).write_bytes(msgspec.json.encode(bookmark))
