"""Text from the bytes of a file, in whichever encoding an editor or a spreadsheet saved it."""

import codecs
import re
from collections.abc import Iterator

from fansup.common.errors import UserError

# UTF-32's little-endian mark begins with UTF-16's, so it has to be tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32-LE"),
    (codecs.BOM_UTF32_BE, "UTF-32-BE"),
    (codecs.BOM_UTF16_LE, "UTF-16-LE"),
    (codecs.BOM_UTF16_BE, "UTF-16-BE"),
    (codecs.BOM_UTF8, "UTF-8"),
)
_SIGNATURES = (
    (b"PK\x03\x04", "a workbook (.xlsx, .ods) or a zip archive"),
    (b"\xd0\xcf\x11\xe0", "an Office document (.xls, .doc)"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"%PDF-", "a PDF"),
    (b"{\\rtf", "a rich text document"),
)
_SAMPLE_BYTES = 4096
_BATCH_CHARACTERS = 1 << 16
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def decode_text(data: bytes, name: str) -> str:
    """The text of the file called `name`, without a byte-order mark. Line ends are left as they are."""
    for signature, kind in _SIGNATURES:
        if data.startswith(signature):
            raise UserError(f"{name}:1: this is {kind}, not plain text. Save it as CSV or as UTF-8 text.")
    # Windows' `copy a+b` still ends a file with the Ctrl-Z of DOS.
    text = _guess(data, name).lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        line = _line_at(text, text.index("\0"))
        raise UserError(f"{name}:{line}: a NUL byte, so this is not plain text. Save it as UTF-8 text.")
    return text


def with_lf(text: str) -> str:
    """The text with every line end as LF. CR CR LF is one: a CRLF that Windows translated once more."""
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


def _guess(data: bytes, name: str) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return _strictly(data[len(mark) :], encoding, name)
    if wide := _unmarked_utf16(data):
        return _strictly(data, wide, name)
    try:
        return data.decode()
    except UnicodeDecodeError:
        pass
    # Accented letters in Windows-1252 seldom form valid UTF-8. Where much of the file does, it is UTF-8
    # with some damage, and reading it as anything else would garble the parts that are sound.
    lenient = data.decode(errors="replace")
    damaged = lenient.count("\ufffd")
    sound = len(lenient) - len(lenient.encode("ascii", errors="ignore")) - damaged
    if sound * 4 >= damaged:
        return _strictly(data, "UTF-8", name)
    text = _strictly(data, "Windows-1252", name)
    if control := _CONTROL.search(text):
        line = _line_at(text, control.start())
        raise UserError(f"{name}:{line}: binary data, not plain text. Save it as UTF-8 text.")
    return text


def _unmarked_utf16(data: bytes) -> str | None:
    """Latin text in UTF-16 has a zero in every other byte."""
    sample = data[:_SAMPLE_BYTES]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(data) % 2 or max(even, odd) * 8 <= len(sample) or min(even, odd) * 4 > max(even, odd):
        return None
    return "UTF-16-LE" if odd > even else "UTF-16-BE"


def _strictly(data: bytes, encoding: str, name: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding)
        raise UserError(
            f"{name}:{_line_at(before, len(before))}: byte 0x{data[error.start]:02X} is not valid "
            f"{encoding}, which the rest of the file seems to be. Save it again as UTF-8."
        ) from None
