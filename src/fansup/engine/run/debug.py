"""The supervisor's debug log, and the words for an error that one unit's work raised."""

import logging
import os

from fansup.common.errors import UserError
from fansup.common.masking import mask
from fansup.journal.folder import RunFolder

log = logging.getLogger("fansup")


class _Masking(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record))


def start_debug_log(folder: RunFolder) -> None:
    """With FANSUP_DEBUG=1, append fansup's own records to debug.log. Those of libraries could hold keys."""
    if os.environ.get("FANSUP_DEBUG", "") not in ("", "0"):
        handler = logging.FileHandler(folder.debug_log, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(_Masking("%(asctime)s %(module)s: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)


def explain(error: Exception) -> str:
    """The error of a unit whose work raised an exception. The traceback goes to the debug log."""
    log.debug("a unit's work raised an exception", exc_info=error)
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return mask(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return mask(f"an error in fansup ({type(error).__name__}: {error}); FANSUP_DEBUG=1 logs the traceback")
