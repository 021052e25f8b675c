import operator
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twotower.errors import InputError
from twotower.index.slots import Slots
from twotower.serving.columns import write_column
from twotower.serving.filters import FILTERS, Filters

DAYS = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(5)]
WORDS = ["", "EU", "eu", "UK", "é", "😀", *map(str, range(40))]
CHOICES = {
    "in_stock": [True, False],
    "price": [-1.5, 0.0, -0.0, 3, 49.99, 50, float("inf"), *range(100, 400)],
    "region": WORDS,
    "tags": WORDS,
    "added": DAYS,
}
COMPARE = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
RNG = np.random.default_rng(0)


def cell(name):
    choices = [*CHOICES[name][1:], None, *([float("nan")] if name == "price" else [])]
    picks = [choices[i] for i in RNG.integers(len(choices), size=3)]
    if name == "in_stock":
        return [True, False, None][RNG.integers(3)]
    return [None, [], picks[:1], picks][RNG.integers(4)] if name == "tags" else picks[0]


ITEMS = [{name: cell(name) for name in CHOICES} | {"empty": None} for _ in range(900)]
LISTED = RNG.permutation(900)[:850]
SLOTS = Slots.of(LISTED, np.array([64, 0, 1, 400, 385, 0]))


@pytest.fixture(scope="module")
def filters(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("filters"), pa.Table.from_pylist(ITEMS)
    table = table.set_column(5, "empty", table["empty"].cast(pa.string()))
    table = pa.concat_tables([table[:300], table[300:300], table[300:]])
    for number, column in enumerate(table.columns):
        write_column(folder / FILTERS / str(number), column, SLOTS.rows)
    return Filters(folder, table.column_names, SLOTS)


def passes(value, wanted):
    if isinstance(value, list):
        return any(passes(element, wanted) for element in value)
    if value is None:
        return False
    if isinstance(wanted, dict):
        return all(COMPARE[key](value, bound) for key, bound in wanted.items())
    return value in (wanted if isinstance(wanted, list) else [wanted])


def conditions(name):
    value = st.sampled_from(CHOICES[name])
    ranges = st.dictionaries(st.sampled_from(list(COMPARE)), value, min_size=1)
    lists = st.lists(value) | st.lists(value, min_size=40)
    return value | lists | (ranges if name in ("price", "added") else st.nothing())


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


def test_a_value_is_found_by_its_other_spelling(tmp_path):
    table = pa.table(
        {
            "flag": [True, False],
            "seller": [42.0, 7.0],
            "sizes": [["8.5", "100"], ["9"]],
            "release": ["1.10", "1.1"],
            "fit": ["8", "true"],
            "since": [datetime(2023, 12, 31, 23, tzinfo=UTC), DAYS[0]],
        }
    )
    slots = Slots.of(np.arange(2), np.array([2]))
    for number, column in enumerate(table.columns):
        write_column(tmp_path / FILTERS / str(number), column, slots.rows)
    filters = Filters(tmp_path, table.column_names, slots, "Europe/Berlin")
    for where in (
        {"flag": 1}, {"flag": {"gt": 0}}, {"seller": "42"}, {"release": "1.10"}, {"fit": "8.0"},
        {"sizes": 100}, {"sizes": 8.5}, {"sizes": {"gt": 9}}, {"since": "2024-01-01"},
        {"seller": {"gt": Decimal("7.5")}}, {"fit": np.array(["8", "XL"])},
    ):  # fmt: skip
        assert slots.members(filters.subset(where), np.arange(1)).tolist() == [0], where
    assert slots.members(filters.subset({"fit": "True"}), np.arange(1)).tolist() == [1]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"colour": "red"}, "'colour' is not filterable"),
        ({"in_stock": "yes"}, "where.in_stock: the column holds true or false"),
        ({"in_stock": 7}, "where.in_stock"),
        ({"in_stock": {"lt": 50}}, "where.in_stock"),
        ({"tags": "EU|UK"}, "| stands between values"),
        ({"price": "cheap"}, "where.price"),
        ({"price": True}, "where.price: the column holds numbers"),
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
