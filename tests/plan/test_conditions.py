"""What counts as true in `where` and `when`, and the numbers that they compare."""

import json

import pytest

from tests.plan.desk import CAT, phase


def kept(desk, name, text, where, more=""):
    desk.write(name, text)
    return desk.names(f'{{ file = "{name}", where = {json.dumps(where)}, allow_empty = true }}', more)


FLAGS = {
    "t.csv": "id,passes\na,FALSE\nb,TRUE\nc,\nd,0\ne, No \n",
    "t.yaml": "[{id: a, passes: no}, {id: b, passes: Yes}, {id: c, passes: }, {id: d, passes: false},"
    " {id: e, passes: '0'}]",
}


@pytest.mark.parametrize("name", FLAGS)
@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("not item.passes", "acde"),
        ("item.passes", "b"),
        ("item['passes'] and item.id", "b"),
        ("item.id == 'a' or item.passes", "ab"),
        ("not item.get('passes')", "acde"),
        ("not (item.passes | default(false))", "acde"),
        ("(1 if item.passes else 2) == 1", "b"),
        ("item.passes == false", "ade"),
        ("item.passes is true", "b"),
        ("[item] | selectattr('passes') | list", "b"),
        ("[item.passes] | reject", "acde"),
    ],
)
def test_a_field_of_yes_and_no_is_read_as_booleans(desk, name, where, ids):
    assert kept(desk, name, FLAGS[name], where) == list(ids)


def test_such_a_field_is_still_text_to_compare_and_to_print(desk):
    assert kept(desk, "t.csv", FLAGS["t.csv"], "item.passes == 'FALSE'") == ["a"]
    assert kept(desk, "t.csv", FLAGS["t.csv"], "(item.passes or 'none') == 'FALSE'") == ["a"]
    assert desk.units('{ file = "t.csv", where = "not item.passes" }')[0].item["passes"] == "FALSE"


def test_a_field_with_any_other_value_stays_text_and_that_is_said(desk):
    text = "id,country,open\na,NO,yes\nb,SE,no\nc,,yes\n"

    assert kept(desk, "t.csv", text, "item.open and item.country") == ["a"]
    plan = desk.load(phase(CAT + 'for_each = { file = "t.csv", where = "item.open and item.country" }'))
    assert ['has "SE" beside "NO"' in warning for warning in plan.warnings] == [True]


def test_a_missing_field_is_still_an_error(desk):
    text = phase(CAT + 'for_each = { list = [{ a = "no" }, { b = 1 }], where = "not item.a" }')

    assert 'there is no field "a"' in desk.error(text)


def test_a_filter_that_selects_nothing_is_false(desk):
    text = json.dumps([{"id": "a", "labels": ["bug"]}, {"id": "b", "labels": ["idea"]}])

    assert kept(desk, "t.json", text, "item.labels | select('eq', 'bug')") == ["a"]


def test_a_where_over_cells_reads_the_same_way(desk):
    more = 'matrix = { fast = ["yes", "no"] }\nprompt = "{{ matrix.fast }}"'
    text = '[{"id": "a", "price": 2.50}, {"id": "b", "price": 1.50}]'

    assert kept(desk, "t.json", text, "matrix.fast and item.price > 2", more) == ["a@fast=yes"]


@pytest.mark.parametrize(
    ("value", "is_on"), [("false", False), ("NO", False), ("0", False), ("yes", True), ("staging", True)]
)
def test_a_variable_can_turn_a_phase_off(desk, value, is_on):
    assert bool(desk.load(phase(CAT + 'when = "vars.deploy"'), vars={"deploy": value}).units["work"]) is is_on


PRICES = '[{"id": "a", "price": 2.50, "cost": 10.50}, {"id": "b", "price": 0.00, "cost": -1.50}]'


@pytest.mark.parametrize("name", ["t.json", "t.yaml"])
@pytest.mark.parametrize(
    "where",
    [
        "item.price > 2",
        "2 < item.price",
        "item.price == 2.5",
        "item.price in [2.5]",
        "item.price * 2 == 5",
        "1 + item.price > 3",
        "item.price < item.cost",
        "item.price",
        "item.price | round(1) == 2.5",
        "[item.price, item.cost] | sum == 13",
        "item.price == '2.50'",
        "item.price | float > 2",
        "item.price.startswith('2.5')",
        "'2.50' in (item | tojson)",
    ],
)
def test_a_number_with_a_last_zero_is_a_number_and_keeps_its_spelling(desk, name, where):
    assert kept(desk, name, PRICES, where) == ["a"]


def test_a_unit_has_such_a_number_as_plain_text(desk):
    desk.write("t.json", PRICES)
    (job,) = desk.jobs(
        phase(CAT + 'prompt = "{{ item }}"\nfor_each = { file = "t.json", where = "item.price" }')
    )

    assert job.prompt == '{"id": "a", "price": "2.50", "cost": "10.50"}'
