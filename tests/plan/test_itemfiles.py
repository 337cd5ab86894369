import csv
import io
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fansup.common.encoding import decode_text
from fansup.common.errors import UserError
from fansup.common.field_names import field_name
from fansup.plan.items.files import lines, read_items
from fansup.plan.items.tables import read_table
from fansup.plan.schema import ForEach

CLEAN = 'code,name\n007,Zoë\n12,"a, b"\n'
RECORDS = [{"code": "007", "name": "Zoë"}, {"code": "12", "name": "a, b"}]


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def numbered(tmp_path, warnings):
    def read(name, content, **keys):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_items(path, ForEach(file=name, **keys), (), warnings.append))

    return read


@pytest.fixture
def items(numbered):
    return lambda *file, **keys: [item for _, item in numbered(*file, **keys)]


@pytest.fixture
def error(numbered):
    def message(name, content, **keys):
        with pytest.raises(UserError) as raised:
            numbered(name, content, **keys)
        assert "\n" not in str(raised.value)
        return str(raised.value)

    return message


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings_and_line_ends_change_nothing(encoding, end, numbered):
    assert numbered("a.csv", CLEAN.replace("\n", end).encode(encoding)) == list(enumerate(RECORDS, 2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04\x14\x00", "a:1: this is a workbook"),
        (b"one\ntw\0o and more text\n", "a:2: a NUL byte"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a:3: a NUL byte, so this is binary data"),
        ("Zoë\n".encode("utf-16-le"), "a:1: .* UTF-16 without a byte-order mark"),
        ("one\n".encode("utf-16-be"), "a:1: .* UTF-16 without a byte-order mark"),
        ("Zoë\n".encode("utf-8-sig") + b"caf\xe9", "a:1: it is marked as Unicode, but"),
        ("修正".encode("utf-16")[:-1], "a:1: it is marked as Unicode, but"),
        ("バグを修正\n".encode("shift_jis"), "a:1: this is not UTF-8, .* for_each.encoding"),
    ],
)
def test_what_cannot_be_read_as_text_is_named(data, message, error):
    assert re.match(message, error("a", data))


@example("1–½")
@given(st.text("ab 1,\néß€–“→★©°½И修😀×«ÀÃ\xa0\x1b"))
def test_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode(), "a", pytest.fail) == text


@pytest.mark.parametrize(
    ("data", "shown"),
    [("one\nИсправить".encode("cp1251"), "Èñïðàâèòü"), ("one\nZoë\n".encode() + b"caf\xe9", "ZoÃ«")],
)
def test_a_guess_at_the_code_page_is_shown(data, shown, items, warnings):
    items("a", data)
    assert warnings == [
        f'a:2: this is not UTF-8, so it is read as Windows-1252. If "{shown}" is wrong, '
        "name its encoding in for_each.encoding."
    ]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16-le", "koi8-r"])
def test_the_plan_can_name_the_encoding(encoding, items, warnings):
    assert (items("a", "Исправить\r\n".encode(encoding), encoding=encoding), warnings) == (["Исправить"], [])


@pytest.mark.parametrize("encoding", ["ascii", "klingon", "base64"])
def test_an_encoding_that_does_not_fit_is_named(encoding, error):
    assert error("a", "Zoë", encoding=encoding).startswith(f"a cannot be read as {encoding}: ")


def test_a_missing_file_is_the_users_to_mend(tmp_path):
    with pytest.raises(UserError, match=r"gone\.csv: No such file"):
        read_items(tmp_path / "gone.csv", ForEach(file="gone.csv"), (), pytest.fail)


def test_lines_end_only_at_real_line_ends():
    assert list(lines("a\r\n\n  \n b\u2028c\x0cd \re")) == [(1, "a"), (4, " b\u2028c\x0cd "), (5, "e")]


def test_lines_keep_their_numbers_in_a_long_text():
    text = "".join(f"{number}\n\n" for number in range(1, 100_000, 2))
    assert list(lines(text)) == [(number, str(number)) for number in range(1, 100_000, 2)]


def test_a_file_of_lines_loses_only_trailing_spaces(items):
    assert items("list", "007 \n# a, b\n  -x\n") == ["007", "# a, b", "  -x"]


@pytest.mark.parametrize(
    ("header", "field"),
    [("CODE ", "code"), ("First Name", "first_name"), ("Price (€)", "price"), ("_id", "_id"), ("#", "#")],
)
def test_a_header_becomes_a_field_name(header, field):
    assert field_name(header) == field == field_name(field)


@pytest.mark.parametrize(
    "text",
    [
        "code;name\n007;Zoë\n12;a, b",
        "code\tname\n007\tZoë\n12\ta, b\n",
        "code|name\n007|Zoë\n12|a, b\n",
        "sep=;\ncode;name\n007;Zoë\n12;a, b\n",
        '"code";"name"\n"007";"Zoë"\n"12";"a, b"\n',
        ' CODE ,Name\n007,Zoë\n12,"a, b"\n',
        'code, name\n007, Zoë\n12, "a, b"\n',
        '\n,\ncode,name\n\n007,Zoë\n , \n12,"a, b"\n,\n',
        ',code,,name,\n,007,,Zoë,\n,12,,"a, b",\n',
        'code,name\n007,Zoë,\n12,"a, b",,\n',
        ',code,name\n0,007,Zoë\n1,12,"a, b"\n',
        "Open tasks\n" + CLEAN,
        "Open tasks,\n,\n" + CLEAN,
        "Open tasks, March\n\n" + CLEAN,
        "Open tasks\nExported:,2026-01-01\n\n" + CLEAN,
        "Open tasks, March\ncode;name\n007;Zoë\n12;a, b\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_records(text, items):
    assert items("a.CSV", text) == RECORDS


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Task\nalpha\n\nbeta\ngamma\n", ["alpha", "beta", "gamma"]),
        ("task\n\nalpha\nbeta\n", ["alpha", "beta"]),
        ("task,,\nalpha,,\nbeta,,\n", ["alpha", "beta"]),
        ('task\n"Fix a, b"\nrun x; y | z\nrest\n', ["Fix a, b", "run x; y | z", "rest"]),
        ("Task\nFix a, b\nrest\n", ["Fix a, b", "rest"]),
        ("Task\nrest\nFix a, b\n", ["rest", "Fix a, b"]),
        ("Files to review\n\nTask\nsrc/a.py\nsrc/b.py\n", ["src/a.py", "src/b.py"]),
        ("# Exported today\ntask\nalpha\n", ["alpha"]),
        ("task\n", []),
        ("", []),
    ],
)
def test_a_table_may_have_one_column(text, values, items):
    assert items("a.csv", text) == [{"task": value} for value in values]


def test_a_first_item_without_a_number_is_no_row_of_units(items):
    assert len(items("a.csv", "part,mass\nbolt,n/a\nnut,1\nwasher,2\n")) == 3


def test_a_cell_may_be_huge_and_span_lines(numbered):
    cell = "x" * 300_000
    assert numbered("a.csv", f'a,b\n1,"{cell}\r\n\r\nend"\n2, as typed \n') == [
        (2, {"a": "1", "b": f"{cell}\n\nend"}),
        (5, {"a": "2", "b": " as typed "}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,x\n2,y,z\n", "a.csv:3: line 1 has 2 cells, but this row has 3"),
        ("a,b\n1,x\n2\n", "a.csv:3: line 1 has 2 cells, but this row has 1"),
        ("a,b\nx,y,z\nu,v,w\n", "a.csv:2: line 1 has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "a.csv:3: a cell opens with a quote"),
        ("a;b,c\n1;2,5\n", "a.csv:1: either the comma or the semicolon"),
        ("a,,c\n1,2,3\n", "a.csv:2: column 2 has a value, but no name"),
        ("src/a.py\nsrc/b.py\n", 'a.csv:1: "src/a.py" looks like a value'),
        ("1,Ann\n2,Bob\n", 'a.csv:1: "1" looks like a value'),
        ("Name\nSmith, Ann\nJones, Bob\n", "a.csv:1: either this line or line 2 could be the header"),
        ("Name,\nAnn,late\nBob,\n", "a.csv:1: either this line or line 2"),
        ("Things to do\n\nalpha\nbeta\n", "a.csv:1: either this line or line 3"),
        ("```csv\na,b\n1,2\n```\n", "a.csv:1: the items are inside a Markdown code fence"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_line_and_the_cause(text, message, error):
    assert error("a.csv", text).startswith(message)


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("id,b\n1,x\nid,b\n2,y\n", 2, "a.csv:3: this repeats the header"),
        ("Name\nLee,Ann\nRay,Bob\n", 1, "a.csv:1: this line is skipped as a title"),
        ("Command\nls|wc\npwd|wc\n", 1, "a.csv:1: this line is skipped as a title"),
        ("Task,\nFix login,urgent\nAdd theme,later\n", 1, "a.csv:1: this line is skipped as a title"),
        ("Fix login,urgent\nAdd theme,later\n", 1, "a.csv:1: this line is read as a header"),
        ("fix login,task\nadd tests,bug\n", 1, "a.csv:1: this line is read as a header"),
        ("label,count\napples,1\ntotal,5\n", 2, "a.csv:3: the last row looks like a total"),
        ("name,version\nfoo,latest\n1,2\n3,4\n", 3, "a.csv:2: this row looks like a part of the header"),
        ("part,mass\n,kg\nbolt,2\nnut,1\n", 3, "a.csv:2: this row looks like a part of the header"),
        ("part,mass\n(name),[kg]\nbolt,2\n", 2, "a.csv:2: this row looks like a part of the header"),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n", 2, "a.csv:2: this row looks like a part of the header"),
    ],
)
def test_a_row_that_may_be_no_item_is_read_with_a_warning(text, count, message, items, warnings):
    assert len(items("a.csv", text)) == count
    assert [warning[: len(message)] for warning in warnings] == [message]


@pytest.mark.parametrize(
    ("text", "keys", "records"),
    [
        ("a;b,c\n1;2,5\n", {"delimiter": ";"}, [{"a": "1", "b_c": "2,5"}]),
        ("a:b\n1:2\n", {"delimiter": ":"}, [{"a": "1", "b": "2"}]),
        ("1,Ann\n2,Bob\n", {"header": False}, [{"c1": "1", "c2": "Ann"}, {"c1": "2", "c2": "Bob"}]),
        ("a.py\na.py.bak\n", {"header": False}, [{"c1": "a.py"}, {"c1": "a.py.bak"}]),
        ("Name\nLee,Ann\nRay,Bob\n", {"header": True}, [{"name": "Lee,Ann"}, {"name": "Ray,Bob"}]),
        ("Task,\nFix login,\n", {"header": True}, [{"task": "Fix login"}]),
        ("2025,2026\n1,2\n", {"header": True}, [{"2025": "1", "2026": "2"}]),
    ],
)
def test_the_plan_can_settle_any_doubt_about_a_table(text, keys, records, items):
    assert items("a.csv", text, **keys) == records


@given(
    rows=st.lists(st.lists(st.text('xy1 ,;|\t"\n', max_size=6), min_size=2, max_size=2), max_size=5),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_well_formed_table_is_never_misread(rows, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, lineterminator="\n").writerows([["a", "b"], *rows])
    expected = [{"a": a, "b": b} for a, b in rows if (a + b).strip()]
    records = [record for _, record in read_table(saved.getvalue(), "a.csv", (), len)]
    assert records == expected


@example(' "", ""')
@given(st.text('aA1 ,;|\t"\n#:', max_size=30))
def test_any_text_gives_records_or_an_error_with_a_line(text):
    try:
        outcome = all(record for _, record in read_table(text, "a.csv", (), len))
    except UserError as error:
        outcome = str(error).split(":")[1].isdigit()
    assert outcome


def test_json_items_are_numbered_by_index_and_json_lines_by_line(numbered):
    assert numbered("a.json", '[\n "a",\n\n {"b":\n [1]}, 2\n]\n') == [(1, "a"), (2, {"b": [1]}), (3, 2)]
    assert numbered("a.json", '{"count": 1,\n "files": [\n"a"], "next": null}') == [(1, "a")]
    assert numbered("a.ndjson", '"a"\n\n{"b": "\\ud83d\\ude00"} \n') == [(1, "a"), (3, {"b": "😀"})]
    assert numbered("a.json", " [ ] ") == []


def test_a_json_number_that_would_change_stays_text(items):
    huge = "9" * 5000
    read = items("a.json", f"[1.5, 1.10, 1e999, -0, 12345678901234567890123, {huge}]")
    assert json.dumps(read) == f'[1.5, "1.10", "1e999", "-0", 12345678901234567890123, "{huge}"]'


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.json", "[1,\nNaN]", None, "NaN is not JSON"),
        ("a.json", '[1,\n{"a": 1, "a": 2}]', None, 'the key "a" is there twice'),
        ("a.json", '{"a": [],\n"a": []}', None, 'the key "a" is there twice'),
        ("a.json", '{"a": [], "b": []}', None, '2 arrays ("a", "b")'),
        ("a.json", '{"a": 1}', None, "no array"),
        ("a.json", '{"a": 1}\n{"a": 2}', 2, "name the file .jsonl"),
        ("a.json", "[1,\n]", 2, "a comma comes just before"),
        ("a.json", "[1\n2]", 2, "expecting ',' delimiter"),
        ("a.json", "// mine\n[1]", 1, "no comments"),
        ("a.json", "[\n'a']", 2, "straight double quotes"),
        ("a.json", '["\\ud800"]', None, "'\\ud800' is half of a"),
        ("a.json", "", None, "no JSON array"),
        pytest.param("a.json", "[" * 100_000, None, "nested too deeply", id="deep"),
        ("a.jsonl", '1\n\n{"a":\n1}', 3, "stops short"),
        ("a.jsonl", "1\nNaN", 2, "NaN is not JSON"),
        ("a.jsonl", "1\n2 3", 2, "one whole value on each line"),
    ],
)
def test_bad_json_is_refused_with_the_cause_and_any_known_line(name, text, line, cause, error):
    message = error(name, text)
    assert message.startswith(f"{name}:{line}: " if line else f"{name}: ")
    assert cause in message


@pytest.mark.parametrize("text", [CLEAN, "part,mass\nbolt,2\n", "Sprint 12 export\nkey,owner\nA,Ann\n"])
def test_a_header_that_is_plainly_one_brings_no_warning(text, items, warnings):
    assert items("a.csv", text)
    assert warnings == []


def test_a_column_that_is_named_twice_is_refused_only_if_the_plan_uses_it():
    def read(*fields):
        return list(read_table("Issue key,Labels,Labels\nA-1,x,y\n", "a.csv", fields, pytest.fail))

    whole = [(2, {"issue_key": "A-1", "labels": "x", "labels_2": "y"})]
    assert read("issue_key") == read("labels", "labels_2") == whole
    with pytest.raises(UserError, match='columns 2 and 3 are both "labels"'):
        read("labels")
