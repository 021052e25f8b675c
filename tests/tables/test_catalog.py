import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.tables.reading import refusal, save, utc

ROLES = {
    "text": ["title"],
    "categorical": ["tags", "size", "stock"],
    "numeric": ["price"],
    "filterable": ["stock", "size", "tags", "zip", "since"],
    "image": "picture",
    "vector": "emb",
}
EXPECTED = {
    "item_id": ["1", "2", "3"],
    "text:title": ['A "big"\nmug | blue', "NA", None],
    "categorical:tags": [["a b", "5"], ["c"], None],
    "categorical:size": [["5"], ["7.5"], None],
    "categorical:stock": [["true"], ["false"], None],
    "numeric:price": [1234.5, 19.99, None],
    "filter:stock": [True, False, None],
    "filter:size": [5.0, 7.5, None],
    "filter:tags": [["a b", "5"], ["c"], None],
    "filter:zip": ["01067", "10115", None],
    "filter:since": [utc(2024, 1, 31), utc(2024, 2, 1), None],
    "image:picture": ["a.png", None, None],
    "vector:emb": [[0.5, -1.0], [0.0, 2.0], None],
}
CSV = """Item ID;Title;Tags;Size;Stock;Price;ZIP;Since;Picture;Emb
1.0;"A ""big""
mug | blue";a b | 5.0|;5;TRUE;1.234,5;01067;31.01.2024;a.png;[0.5, -1]
2;NA;['c'];7.5;False;19,99;10115;01.02.2024;;0 2e0
3;;;;;n/a;;;;
"""
COLUMNS = {
    "item_id": [1, 2, 3],
    "title": ['A "big"\nmug | blue', " NA ", ""],
    "tags": [["a b", "5"], ["c", None], []],
    "size": [5.0, 7.5, float("nan")],
    "stock": [True, False, None],
    "price": [1234.5, 19.99, None],
    "zip": ["01067", "10115", None],
    "since": ["2024-01-31", "2024-02-01", None],
    "picture": ["a.png", None, None],
    "emb": [[0.5, -1.0], [0.0, 2.0], []],
}
FORMS = {
    "items.csv": CSV,
    "items.jsonl": "\n".join(map(json.dumps, pa.table(COLUMNS).to_pylist())),
    "items.parquet": COLUMNS
    | {
        "price": pa.array(COLUMNS["price"], pa.float32()),
        "zip": pa.array(COLUMNS["zip"]).dictionary_encode(),
        "since": [date(2024, 1, 31), date(2024, 2, 1), None],
        "unused, of a type that Spark lacks": pa.array([1, 2, 3], pa.time32("s")),
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_catalogue(read, tmp_path, name):
    assert read.catalog(save(tmp_path / name, FORMS[name]), **ROLES) == EXPECTED
    assert [kind for role, kind in read.types.items() if role.startswith(("filter", "vector"))] == [
        "boolean", "double", "array<string>", "string", "timestamp", "array<float>",
    ]  # fmt: skip


def test_a_filters_values_decide_its_type(read, tmp_path):
    stored = {
        "flag": ([1, 0], [True, False]),
        "yes": (["Yes", "n"], [True, False]),
        "count": ([1, 0], [1.0, 0.0]),
        "money": ([Decimal("2.50"), Decimal("3.00")], [2.5, 3.0]),
        "release": (["1.1", "1.10"], ["1.1", "1.10"]),
        "long": ([2**60 + 1, 5], [str(2**60 + 1), "5"]),
        "size": (["38", "XL"], ["38", "XL"]),
        "region": (["NA", "EU"], ["NA", "EU"]),
        "nothing": ([None, None], [None, None]),
    }
    file = save(
        tmp_path / "i.parquet", {"item_id": [1, 2]} | {n: v for n, (v, _) in stored.items()}
    )
    found = read.catalog(file, filterable=list(stored), numeric=["count"])
    for name, (_, expected) in stored.items():
        assert repr(found[f"filter:{name}"]) == repr(expected), name


def test_the_column_decides_the_decimal_mark(read, tmp_path):
    rows = ["item_id\ta\tb\tc", "1\t1,234\t1,234\t1 234", "2\t-0,5\t1,234,567.5\t+1e3"]
    found = read.catalog(save(tmp_path / "i.tsv", "\n".join(rows)), numeric=["a", "b", "c"])
    assert list(found.values())[1:] == [[1.234, -0.5], [1234.0, 1234567.5], [1234.0, 1000.0]]


def test_decimal_settles_a_doubt(read, tmp_path):
    file = save(tmp_path / "i.csv", "item_id;price\n1;5\n2;1.200\n")
    message = refusal(read.catalog, file, numeric=["price"])
    assert 'line 3, column "price": "1.200"' in message
    assert 'Set decimal = ","' in message
    assert read.catalog(file, numeric=["price"], decimal=",")["numeric:price"] == [5, 1200]


def test_identical_repeats_merge(read, tmp_path):
    file = save(tmp_path / "i.csv", "item_id,x,unused\n7,a|b,1\n07,c,2\n7.0,a | b,3\n")
    assert read.catalog(file, categorical=["x"]) == {
        "item_id": ["07", "7"],
        "categorical:x": [["c"], ["a", "b"]],
    }


@pytest.mark.parametrize(
    ("rows", "roles", "parts"),
    [
        ("7,a\n8,b\n7,c", {"text": ["x"]},
         ['1 item id appears twice', '"7"', '"a" at', 'line 2 and "c" at', "line 4"]),
        ("7,a\n,b", {}, ["line 3", "blank id"]),
        ("", {}, ["no items"]),
        ("1,2\n2,$5\n3,inf\n4,1e999\n5,1.2.3\n6,5d", {"numeric": ["x"]},
         ['line 3 (the first of 5 such rows), column "x": "$5"']),
        ("1,1 2\n2,1 x\n3,1 NaN", {"vector": "x"}, ["line 3 (the first of 2", "finite numbers"]),
        ("1,1 2\n2,1\n3,3 4", {"vector": "x"}, ["line 3", "does not have 2 numbers"]),
    ],
    ids=["conflict", "blank id", "empty", "numbers", "vector", "vector's length"],
)  # fmt: skip
def test_a_bad_catalogue_is_refused(read, tmp_path, rows, roles, parts):
    message = refusal(read.catalog, save(tmp_path / "items.csv", f"item_id,x\n{rows}"), **roles)
    assert all(part in message for part in ["items.csv", *parts]), message


def test_users(read, tmp_path):
    file = save(tmp_path / "users.csv", "User ID,Age,Likes\n17850.0,31,tea|mugs\n007,,\n")
    assert read.users(file, numeric=["age"], categorical=["likes"]) == {
        "user_id": ["007", "17850"],
        "categorical:likes": [None, ["tea", "mugs"]],
        "numeric:age": [None, 31.0],
    }
