"""Text from the bytes of a file, in whichever encoding an editor or a spreadsheet saved it."""

import codecs
import math
import re
from collections.abc import Callable, Iterator

from fansup.common.errors import UserError
from fansup.common.text import one_line

Warn = Callable[[str], None]

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_SIGNATURES = (
    (b"PK\x03\x04", "a workbook (.xlsx, .ods) or a zip archive"),
    (b"\xd0\xcf\x11\xe0", "an Office document (.xls, .doc)"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"%PDF-", "a PDF"),
    (b"{\\rtf", "a rich text document"),
)
_BATCH_CHARACTERS = 1 << 16


def decode_text(data: bytes, name: str, warn: Warn, remedy: str = "save it as UTF-8") -> str:
    """The text of the file called `name`, without a byte-order mark. Line ends are left as they are.

    Nothing in a file tells Windows-1252 from other code pages, so reading it that way brings a warning.
    """
    from charset_normalizer import from_bytes

    for signature, kind in _SIGNATURES:
        if data.startswith(signature):
            raise UserError(f"{name}:1: this is {kind}, not plain text. Save it as CSV or as UTF-8 text.")
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # The library's best match would be cp1252 for valid UTF-8 that is rich in symbols, such as "1–½".
    reading = min(readings, key=lambda one: _ENCODINGS.index(one.encoding), default=None)
    if data.startswith(_MARKS) and (reading is None or reading.encoding == "cp1252"):
        raise UserError(
            f"{name}:1: it is marked as Unicode, but is cut off or has other bytes. Save it again."
        )
    if reading is None:
        raise UserError(f"{name}:1: this is not UTF-8, UTF-16 or Windows-1252. If it is text, {remedy}.")
    # Windows' `copy a+b` still ends a file with the Ctrl-Z of DOS.
    text = str(reading).lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        cause = "a NUL byte, so this is binary data, or UTF-16 without a byte-order mark"
        raise UserError(f"{name}:{_line_at(text, text.index(chr(0)))}: {cause}. If it is text, {remedy}.")
    if reading.encoding == "cp1252" and (odd := re.search(r"[A-Za-z]{0,20}[^\x00-\x7f]\S*", text)):
        sample, where = one_line(odd[0], 40), f"{name}:{_line_at(text, odd.start())}"
        warn(f'{where}: this is not UTF-8, so it is read as Windows-1252. If "{sample}" is wrong, {remedy}.')
    return text


def with_lf(text: str) -> str:
    """Convert every line end to LF. CR CR LF counts as one: it is a CRLF that Windows translated twice."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def split_at_lf(text: str) -> Iterator[str]:
    """Like `text.split("\\n")` without a last empty line, but never holding all the lines at once."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BATCH_CHARACTERS) + 1 or len(text)
        yield from text[start:end].removesuffix("\n").split("\n")
        start = end


def _line_at(text: str, offset: int) -> int:
    return with_lf(text[:offset]).count("\n") + 1
