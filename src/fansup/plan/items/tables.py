"""Records from delimited text, as spreadsheets save it and people type it.

The `csv` module reads the cells. Unless the plan gives them, the delimiter and the header are found from the
first rows. A wrong guess would drop a unit or shift its fields unseen, so anything unclear is reported.
"""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fansup.common.encoding import Warn, split_at_lf
from fansup.common.errors import UserError
from fansup.common.field_names import field_name
from fansup.plan.schema import MOST_UNITS, TOO_MANY

_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_NO_DELIMITER = "\x1f"
_SAMPLE_ROWS = 100
_MOST_TITLES = 4
_LONGEST_CELL = 2**31 - 1
_DECLARATION = re.compile(r'"?sep=([^"\n])"?[,;\t ]*(?=\n|\Z)', re.IGNORECASE)
# "path" or "id;path" is how people name columns, and not how they write a title.
_LIKE_A_HEADER = re.compile(r"[a-z_][a-z0-9_]*|\w+([,;|\t]\w+)+")
_NUMBER = re.compile(r"[-+]?\d[\d.,:/-]*")
_ADDRESS = re.compile(r"\w+://\S+|[^\s@]+@[\w-]+\.[\w.-]+|[\w./\\:~-]*[/\\][\w.-]+\.[a-z]{1,4}")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_RULER_OR_UNIT = re.compile(r":?-{3,}:?|={3,}|\([^\d()]{1,12}\)|\[[^\d\[\]\"]{1,12}\]")
_USUAL_COLUMNS = frozenset("id key name title path file url task prompt summary description".split())  # noqa: SIM905
_FILE_NAME = re.compile(r"[\w.-]+(\.[a-z]{1,4})")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def spaced(self) -> bool:
        """Whether a space follows each delimiter, as in a sentence or a table that was typed by hand."""
        return len(self.filled) > 1 and all(cell.startswith(" ") for cell in self.cells[1:] if cell)


@dataclass(frozen=True)
class _Layout:
    """One way to read the first rows."""

    delimiter: str
    titles: list[_Row]
    header: _Row
    body: list[_Row]

    @property
    def fit(self) -> int:
        """Count the rows as wide as the header. A layout that fits all and skips no title is best."""
        fitting = sum(len(row.cells) == len(self.header.cells) for row in self.body)
        return _SAMPLE_ROWS if fitting == len(self.body) and not self.titles else fitting


def read_table(
    text: str,
    name: str,
    fields: Collection[str],
    warn: Warn,
    delimiter: str | None = None,
    header: bool | None = None,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each record with the line where it starts. Lines in `text` end in LF.

    In a table of one column, a line that is one of the expected `fields` is the header.
    """
    csv.field_size_limit(_LONGEST_CELL)
    if declared := _DECLARATION.match(text):
        text, delimiter = text[declared.end() :], delimiter or declared[1]
    samples = {one: _sample(text, name, one) for one in delimiter or _DELIMITERS}
    if not all(samples.values()):
        return
    if header is None:
        layout = _find_layout(text, name, samples, fields)
        if not _names_any(layout.header, fields):
            _check_titles(layout, name)
            _check_header(layout, name)
            _warn_of_a_guess(layout, name, warn)
    else:
        layouts = [
            _Layout(one, [], rows[0], rows[1:]) for one, rows in samples.items() if len(rows[0].cells) > 1
        ]
        rows = _sample(text, name, delimiter or _NO_DELIMITER)
        layout = (
            _best(layouts, name) if layouts else _Layout(delimiter or _NO_DELIMITER, [], rows[0], rows[1:])
        )
    if header is not False and _describes_the_columns(layout.body):
        warn(
            f"{name}:{layout.body[0].line}: this row looks like a part of the header, and is run as an item."
        )
    if text.count("\n") > MOST_UNITS:
        refuse_too_many(
            itertools.islice(
                _rows(text, name, layout.delimiter), len(layout.titles) + (header is not False), None
            ),
            name,
        )
    yield from _records(text, name, layout, fields, warn, has_header=header is not False)


def refuse_too_many(items: Iterable[object], name: str) -> None:
    """Counting is several times quicker than reading, so a file that is far too long is refused sooner."""
    if next(itertools.islice(items, MOST_UNITS, None), None) is not None:
        raise UserError(f"{name}: {TOO_MANY}")


def _rows(
    text: str, name: str, delimiter: str, *, strict: bool = False, skip_spaces: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank."""
    lines = (line + "\n" for line in split_at_lf(text))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=skip_spaces)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{name}:{line}: a cell opens with a quote that is not closed at the cell's end. "
            'Close it, and write a quote inside a cell as "".'
        ) from None


def _sample(text: str, name: str, delimiter: str) -> list[_Row]:
    return [_Row(*row) for row in itertools.islice(_rows(text, name, delimiter), _SAMPLE_ROWS)]


def _find_layout(text: str, name: str, samples: dict[str, list[_Row]], fields: Collection[str]) -> _Layout:
    layouts = [layout for delimiter, rows in samples.items() if (layout := _as_columns(delimiter, rows))]
    if not layouts:
        padded = (delimiter for delimiter, rows in samples.items() if _is_padded(rows))
        delimiter = next(padded, _NO_DELIMITER)
        rows = _sample(text, name, delimiter)
        for at, row in enumerate(rows[:_MOST_TITLES]):
            if _names_any(row, fields):
                return _Layout(delimiter, rows[:at], row, rows[at + 1 :])
        return _as_one_column(delimiter, rows, name)
    return _best(layouts, name)


def _best(layouts: list[_Layout], name: str) -> _Layout:
    best, *others = sorted(layouts, key=lambda layout: -layout.fit)
    # Tabs win a tie, since nobody types one inside a cell.
    if others and others[0].fit == best.fit and best.delimiter != "\t":
        raise UserError(
            f"{name}:{best.header.line}: either the {_DELIMITERS[best.delimiter]} or the "
            f"{_DELIMITERS[others[0].delimiter]} could separate the columns. "
            "Say which in for_each.delimiter."
        )
    return best


def _names_any(row: _Row, fields: Collection[str]) -> bool:
    return any(field_name(cell) in fields for cell in row.filled)


def _is_padded(rows: list[_Row]) -> bool:
    """Whether the table has one filled column, with only blank columns beside it."""
    return all(len(row.filled) == 1 for row in rows) and len(rows[-1].cells) > 1 and len(rows[0].cells) > 1


def _as_columns(delimiter: str, rows: list[_Row]) -> _Layout | None:
    for index, row in enumerate(rows):
        below = rows[index + 1 :]
        if _is_title(row, below):
            continue
        unsplit = sum(len(other.cells) == 1 for other in below)
        is_punctuation = unsplit * 2 >= len(below) if below else row.spaced or delimiter != ","
        if index and is_punctuation and len(rows[0].cells) == 1:
            return None
        return _Layout(delimiter, rows[:index], row, below)
    return None


def _is_title(row: _Row, below: list[_Row]) -> bool:
    if _numbers_rows(row, below):
        return False
    if len(row.filled) == 1:
        return True
    table = next((other for other in below if len(other.filled) > 1), None)
    if table is None:
        return False
    if row.cells[0].startswith("# ") and row.spaced and not table.spaced:
        return True
    is_label = len(row.filled) == 2 and row.filled[0].endswith(":") and not row.filled[1].endswith(":")
    is_sentence = row.spaced and not table.spaced and table.line > row.line + 1
    return is_label or is_sentence


def _numbers_rows(header: _Row, body: list[_Row]) -> bool:
    """Whether the first column is the unnamed row number that pandas and R write."""
    numbers = [row.cells[0] for row in body]
    counts = ([str(start + offset) for offset in range(len(body))] for start in (0, 1))
    return bool(body) and not header.cells[0].strip() and numbers in counts


def _as_one_column(delimiter: str, rows: list[_Row], name: str) -> _Layout:
    """Read a table of one column. A title is recognised only by a leading # or a blank line under it."""
    while len(rows) > 1 and rows[0].filled[0].startswith("# "):
        rows = rows[1:]
    texts = [row.filled[0] for row in rows]
    gaps = [index for index in range(1, len(rows)) if rows[index].line > rows[index - 1].line + 1]
    # In a double-spaced file, a blank line does not mark a title.
    if gaps and len(gaps) < len(rows) - 1 and gaps[0] < len(rows) - 1:
        at = gaps[0]
        if _LIKE_A_HEADER.fullmatch(texts[at].lower()) and not _LIKE_A_HEADER.fullmatch(texts[0]):
            heads_values = any(
                pattern.fullmatch(texts[at + 1]) for pattern in (_ADDRESS, _FILE_NAME, _NUMBER)
            )
            if heads_values and all(" " in text for text in texts[:at]):
                return _Layout(delimiter, rows[:at], rows[at], rows[at + 1 :])
            if at == 1:
                raise _title_or_header(name, rows[0], rows[at])
    return _Layout(delimiter, [], rows[0], rows[1:])


def _check_titles(layout: _Layout, name: str) -> None:
    """Refuse a first line that may be a title over a table, or the header of cells that hold commas."""
    if not layout.titles or layout.titles[-1].line + 1 < layout.header.line:
        return
    first = layout.titles[0]
    is_sparse = bool(layout.body) and all(len(row.filled) == 1 for row in layout.body)
    if _LIKE_A_HEADER.fullmatch(first.filled[0]) or layout.header.spaced or is_sparse:
        raise _title_or_header(name, first, layout.header)


def _title_or_header(name: str, first: _Row, second: _Row) -> UserError:
    return UserError(
        f"{name}:{first.line}: either this line or line {second.line} could be the header. Remove any title, "
        "or say for_each.header = true if this line is the header."
    )


def _check_header(layout: _Layout, name: str) -> None:
    """Refuse a header that looks like data, because reading it as a header would lose the first item."""
    if not layout.body:
        return
    for index, pair in enumerate(zip(layout.header.cells, layout.body[0].cells, strict=False)):
        above, below = (cell.strip() for cell in pair)
        file_name = _FILE_NAME.fullmatch(above)
        # Later columns are often named after years.
        patterns = (_ADDRESS, _NUMBER) if index == 0 else (_ADDRESS,)
        if any(pattern.fullmatch(above) and pattern.fullmatch(below) for pattern in patterns) or (
            file_name and below.endswith(file_name[1])
        ):
            raise UserError(
                f'{name}:{layout.header.line}: "{above}" looks like a value, not the name of a column. '
                "Say for_each.header = false if it is a value, and true if it is a name."
            )


def _warn_of_a_guess(layout: _Layout, name: str, warn: Warn) -> None:
    """Warn of the lines that are skipped as a title or a header, unless the guess is clearly right."""
    header, titles = layout.header, layout.titles
    columns = zip(*([cell.strip() for cell in row.cells] for row in layout.body), strict=False)
    over_values = any(
        any(
            all(map(kind.fullmatch, cells)) and not kind.fullmatch(above)
            for kind in (_NUMBER, _ADDRESS, _FILE_NAME)
        )
        for above, cells in zip(map(str.strip, header.cells), columns, strict=False)
        if above
    )
    is_plain = (
        field_name(header.filled[0]) in _USUAL_COLUMNS
        or _names_any(header, ["id"])
        or over_values
        or _describes_the_columns(layout.body)
    )
    if titles and not (
        is_plain and (len(titles[0].filled[0].split()) > 1 or header.line > titles[-1].line + 1)
    ):
        warn(
            f"{name}:{titles[0].line}: this line is skipped as a title, "
            f"and line {header.line} is read as the header. "
            "Say for_each.header = true if this line is the header."
        )
    elif not (is_plain if len(header.filled) > 1 else _names_any(header, ["id"])):
        warn(
            f"{name}:{header.line}: this line is read as a header, and is not an item. "
            "Say for_each.header = false if it is an item, and true if it is not."
        )


def _describes_the_columns(rows: list[_Row]) -> bool:
    """Whether the first row holds only rulers, units in brackets, and words that stand over numbers."""

    def describes(cell: str, *below: str) -> bool:
        if _RULER_OR_UNIT.fullmatch(cell):
            return not any(map(_RULER_OR_UNIT.fullmatch, below))
        return not _NUMBER.match(cell) and all(map(_NUMBER.fullmatch, below))

    columns = zip(*([cell.strip() for cell in row.cells] for row in rows), strict=False)
    return len(rows) > 1 and all(describes(*column) for column in columns if column[0] not in ("", "-"))


def _columns(header: _Row, name: str, used: Collection[str]) -> dict[str, int]:
    """A name that repeats, as Jira's `Labels` does, is numbered: `labels`, `labels_2`."""
    columns: dict[str, int] = {}
    taken = set(map(field_name, header.cells))
    for index, cell in enumerate(header.cells):
        field = field_name(cell)
        if field in columns:
            numbered = next(other for n in itertools.count(2) if (other := f"{field}_{n}") not in taken)
            if field in used and f"{field}_2" not in used:
                raise UserError(
                    f'{name}:{header.line}: columns {columns[field] + 1} and {index + 1} are both "{field}". '
                    f"Rename one, or use item.{numbered} too."
                )
            taken.add(field := numbered)
        if field:
            columns[field] = index
    return columns


def _records(
    text: str, name: str, layout: _Layout, used: Collection[str], warn: Warn, has_header: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    rows = _rows(text, name, layout.delimiter, strict=True, skip_spaces=layout.header.spaced)
    # The header is read again, because skipping spaces can reveal quotes that the sample read as text.
    header = next((_Row(*row) for row in rows if row[0] >= layout.header.line), layout.header)
    if not has_header:
        rows = itertools.chain([header], rows)
        header = _Row(header.line, [f"c{number + 1}" for number in range(len(header.cells))])
    columns = _columns(header, name, used)
    fields, width, needed = list(columns), len(header.cells), max(columns.values()) + 1
    is_dense = len(fields) == width
    first_checked = 1 if _numbers_rows(header, layout.body) else 0
    nameless = [index for index in range(first_checked, needed) if index not in columns.values()]
    (line, cells), repeat = header, 0
    for line, cells in rows:
        if cells == header.cells and len(fields) > 1:
            repeat = repeat or line
            continue
        if is_dense and len(cells) == width:
            yield line, dict(zip(fields, cells, strict=True))
            continue
        if len(cells) < needed or (len(cells) > width and "".join(cells[width:]).strip()):
            raise UserError(
                f"{name}:{line}: line {header.line} has {width} cells, but this row has "
                f"{len(cells)}. Give it one for each column, and quote any that holds a delimiter."
            )
        for index in (*nameless, *range(needed, len(cells))):
            if cells[index].strip():
                raise UserError(
                    f"{name}:{line}: column {index + 1} has a value, but no name on line {header.line}. "
                    "Name the column or empty it."
                )
        yield line, {field: cells[index] for field, index in columns.items()}
    if repeat:
        warn(f"{name}:{repeat}: this repeats the header, and is skipped with any others that do.")
    label, *sums = _Row(line, cells).filled
    if line > header.line and sums and _TOTAL.fullmatch(label) and all(map(_NUMBER.fullmatch, sums)):
        warn(f"{name}:{line}: the last row looks like a total, and is run as an item.")
