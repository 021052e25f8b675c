import operator
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.versions import plan_of
from twotower.errors import InputError
from twotower.index.slots import Slots
from twotower.serving.filters import Filters
from twotower.version.filter_columns import open_filter_column, write_filter_column

DAYS = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(5)]
WORDS = ["", "EU", "eu", "UK", "é", "😀", *map(str, range(40))]
CHOICES = {
    "in_stock": [True, False],
    "price": [-1.5, 0.0, -0.0, 3, 49.99, 50, float("inf"), *range(100, 400)],
    "region": WORDS,
    "tags": WORDS,
    "sizes": [0, 5, 8.5, 10, 20, 50],
    "added": DAYS,
}
COMPARE = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
RNG = np.random.default_rng(0)


def cell(name):
    choices = [*CHOICES[name][1:], None, *([float("nan")] if name == "price" else [])]
    picks = [choices[i] for i in RNG.integers(len(choices), size=3)]
    if name == "in_stock":
        return [True, False, None][RNG.integers(3)]
    return [None, [], picks[:1], picks][RNG.integers(4)] if name in ("tags", "sizes") else picks[0]


ITEMS = [{name: cell(name) for name in CHOICES} | {"empty": None} for _ in range(900)]
LISTED = RNG.permutation(900)[:850]
SLOTS = Slots.of(LISTED, np.array([64, 0, 1, 400, 385, 0]))


def filters_of(folder, table, slots, timezone="UTC", stored_format=2):
    columns = {}
    for number, name in enumerate(table.column_names):
        write_filter_column(folder, number, table[name], slots.rows)
        columns[name] = open_filter_column(folder, number, len(slots.rows), stored_format)
    spec = plan_of("v").spec.model_copy(update={"filters": list(columns), "timezone": timezone})
    return Filters(columns, slots, spec)


@pytest.fixture(scope="module")
def filters(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("filters"), pa.Table.from_pylist(ITEMS)
    table = table.set_column(6, "empty", table["empty"].cast(pa.string()))
    table = pa.concat_tables([table[:300], table[300:300], table[300:]])
    return filters_of(folder, table, SLOTS)


def passes(cell, wanted):
    values = [value for value in (cell if isinstance(cell, list) else [cell]) if value is not None]
    values = [value for value in values if value == value]  # NaN is no value

    def any_of(choices):
        return any(v in (choices if isinstance(choices, list) else [choices]) for v in values)

    if not isinstance(wanted, dict):
        return any_of(wanted)
    bounds = [(COMPARE[key], bound) for key, bound in wanted.items() if key != "ne"]
    within = any(all(compare(value, bound) for compare, bound in bounds) for value in values)
    return within and not any_of(wanted.get("ne", []))


def conditions(name):
    value = st.sampled_from(CHOICES[name])
    ranges = st.dictionaries(st.sampled_from(list(COMPARE)), value, min_size=1)
    lists = st.lists(value) | st.lists(value, min_size=40)
    others = st.fixed_dictionaries({"ne": value | lists})
    both = st.builds(operator.or_, ranges, others)
    is_ordered = name in ("price", "added", "sizes")
    return value | lists | others | (ranges | both if is_ordered else st.nothing())


@given(st.fixed_dictionaries({}, optional={name: conditions(name) for name in CHOICES}))
def test_a_filter_passes_what_plain_python_passes(filters, where):
    for some in [where, *({name: wanted} for name, wanted in where.items())]:
        if (subset := filters.subset(some)) is None:
            assert not some
            continue
        wanted = [r for r in LISTED if all(passes(ITEMS[r][n], w) for n, w in some.items())]
        assert SLOTS.members(subset, np.arange(len(subset.bits))).tolist() == wanted
        lists = np.split(LISTED, SLOTS.sizes.cumsum()[:-1])
        assert subset.counts.tolist() == [np.isin(rows, wanted).sum() for rows in lists]


def test_times_may_be_text_and_null_matches_nothing(filters):
    early = sum(ITEMS[row]["added"] == DAYS[1] for row in LISTED)
    assert filters.subset({"added": {"lt": "2024-01-03T01:00+01:00"}}).size == early
    assert filters.subset({"empty": ["", "null"]}).size == 0


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_value_is_found_by_its_other_spelling(tmp_path, stored_format):
    columns = {
        "flag": [True, False],
        "stock": [2.0, 0.0],
        "seller": [42.0, 7.0],
        "sizes": [[8.5, 100], [9]],
        "release": ["1.10", "1.1"],
        "fit": ["8", "true"],
        "town": ["Malm\u00f6", "Malmo"],
        "since": [datetime(2023, 12, 31, 23, tzinfo=UTC), DAYS[0]],
    }
    if stored_format == 1:
        columns |= {"sizes": [["8.5", "100"], ["9"]], "town": ["Malmo\u0308", "Malmo"]}
    slots = Slots.of(np.arange(2), np.array([2]))
    filters = filters_of(tmp_path, pa.table(columns), slots, "Europe/Berlin", stored_format)

    def rows(where):
        return slots.members(filters.subset(where), np.arange(1)).tolist()

    for where in (
        {"flag": 1}, {"flag": {"gt": 0}}, {"seller": "42"}, {"release": "1.10"}, {"fit": "8.0"},
        {"sizes": 100}, {"sizes": 8.5}, {"sizes": {"gt": 9}}, {"since": "2024-01-01"},
        {"seller": {"gt": Decimal("7.5")}}, {"fit": np.array(["8", "XL"])}, {"stock": True},
        {"stock": [True, 2]}, {"town": "Malm\u00f6"}, {"town": "Malmo\u0308"},
    ):  # fmt: skip
        assert rows(where) == [0], where
    for where in ({"fit": "True"}, {"stock": False}, {"sizes": {"gte": 9, "lt": 20}}):
        assert rows(where) == [1], where
    assert rows({"stock": 1}) == rows({"sizes": {"gt": 10**400}}) == []


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"colour": "red"}, "'colour' is not filterable"),
        ({"in_stock": "yes"}, "where.in_stock: the column holds true or false"),
        ({"in_stock": 7}, "where.in_stock"),
        ({"in_stock": {"lt": 50}}, "where.in_stock"),
        ({"tags": "EU|UK"}, "| stands between values"),
        ({"price": "cheap"}, "where.price"),
        ({"price": {"gt": True}}, "where.price: the column holds numbers"),
        ({"price": {"lt": "50"}}, "where.price"),
        ({"price": {"lt": float("nan")}}, "where.price"),
        ({"price": {"below": 50}}, "Compare with lt, lte, gt, gte"),
        ({"price": {}}, "where.price"),
        ({"region": ["EU", 7]}, "where.region: the column holds text, but found 7"),
        ({"region": None}, "where.region"),
        ({"region": {"lt": "F"}}, "only numbers and times compare"),
        ({"tags": [["EU"]]}, "where.tags"),
        ({"added": "1704112100000"}, "is not a time"),
        ({"added": {"gt": 1704067200}}, "where.added: 1704067200 is not a time"),
    ],
)
def test_a_wrong_column_or_value_is_an_error(filters, where, message):
    with pytest.raises(InputError, match=re.escape(message)):
        filters.subset(where)
