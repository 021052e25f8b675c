import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pydantic import ValidationError

from tests.tables.reading import AS_OF, refusal, save, utc
from twotower.columns import ColumnType
from twotower.config.inputs import Catalog
from twotower.tables import reader
from twotower.tables.catalog import filter_types
from twotower.tables.files import list_files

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
        "unused, of a type that no run can use": pa.array([1, 2, 3], pa.duration("s")),
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_catalogue(read, tmp_path, name):
    assert read.catalog(save(tmp_path / name, FORMS[name]), **ROLES) == EXPECTED
    assert [kind for role, kind in read.types.items() if role.startswith(("filter", "vector"))] == [
        "bool", "double", "list<item: string>", "string", "timestamp[us, tz=UTC]",
        "list<item: float>",
    ]  # fmt: skip


def test_a_filters_values_decide_its_type(read, tmp_path):
    stored = {
        "flag": ([1, 0], [1.0, 0.0]),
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


def one_column(folder, texts):
    return save(
        folder / "i.tsv", "item_id\tx\n" + "".join(f"{i}\t{t}\n" for i, t in enumerate(texts))
    )


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["NO", "NO"], ["NO", "NO"]),
        (["NO", "NA"], ["NO", "NA"]),
        (["F"], ["F"]),
        (["yes"], ["yes"]),
        (["T", "F", "NA"], [True, False, None]),
        (["FALSE"], [False]),
        (["true", "0"], [True, False]),
        (["0", "1"], [0.0, 1.0]),
        (["1.10", "1.1", "8.0"], ["1.10", "1.1", "8"]),
        (["1.10", "1.2"], [1.1, 1.2]),
        (["Malmo\u0308", "Malm\u00f6"], ["Malm\u00f6"] * 2),
        (["5|50", "[7.5, null]", "8", "NA"], [[5.0, 50.0], [7.5], [8.0], None]),
        (["5|XL", "[Remastered]"], [["5", "XL"], ["[Remastered]"]]),
        (["[Remastered]", "x"], ["[Remastered]", "x"]),
        (["2024-01-31|2024-02-01"], [[utc(2024, 1, 31), utc(2024, 2, 1)]]),
    ],
    ids=str,
)
def test_a_text_files_filter_has_the_type_that_its_values_leave_no_doubt_of(
    read, tmp_path, texts, expected
):
    found = read.catalog(one_column(tmp_path, texts), filterable=["x"])["filter:x"]
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


def test_numerals_that_json_or_parquet_store_as_strings_are_text(read, tmp_path):
    row = {"item_id": 1, "zip": "10115", "zips": ["10115"], "stock": 3, "sizes": [5, 50]}
    as_json = save(tmp_path / "i.jsonl", json.dumps(row))
    for file in (as_json, save(tmp_path / "i.parquet", {n: [v] for n, v in row.items()})):
        found = read.catalog(file, filterable=list(row))
        assert list(found.values())[1:] == [["1"], ["10115"], [["10115"]], [3.0], [[5.0, 50.0]]]


def test_the_config_decides_a_type_then_the_live_version_then_the_values(read, tmp_path):
    file, live = one_column(tmp_path, ["0", "1"]), {"x": ColumnType.BOOLEAN}
    assert repr(read.catalog(file, live, filterable=["x"])["filter:x"]) == "[False, True]"
    assert read.catalog(file, live, filterable=["x"], types={"x": "text"})["filter:x"] == ["0", "1"]
    found = read.catalog(file, live, filterable=["x"], numeric=["x"])
    assert repr(found["filter:x"]) == "[0.0, 1.0]"


def test_a_value_that_does_not_fit_the_type_says_how_to_declare_another(read, tmp_path):
    file = one_column(tmp_path, ["0", "2"])
    message = refusal(read.catalog, file, {"x": ColumnType.BOOLEAN}, filterable=["x"])
    assert 'i.tsv, line 3, column "x": "2" is neither true nor false' in message
    assert 'types = { "x" = "text" }' in message


@pytest.mark.parametrize(
    "options",
    [
        {"types": {"x": "text"}},
        {"filterable": ["x"], "types": {"x": "integer"}},
        {"filterable": ["x"], "numeric": ["x"], "types": {"x": "text"}},
    ],
)
def test_senseless_types_are_refused(options):
    with pytest.raises(ValidationError):
        Catalog(path="i.csv", **options)


def test_filter_types_are_known_without_a_run(tmp_path):
    file = save(tmp_path / "i.csv", "item_id,a,b,c,d,e\n1,5|6,2024-01-31,,7,yes\n2,7,,,8,no\n")
    source = Catalog(path=str(file), filterable=list("abcde"), types={"d": "text"})
    found = filter_types(source, list_files(source, AS_OF), list("abcde"))
    assert found == {"a": "number", "b": "time", "d": "text", "e": "boolean"}


def test_a_value_after_the_sample_still_decides_the_column(read, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SAMPLE_ROWS", 1)
    file = save(tmp_path / "i.tsv", "item_id\tsize\tprice\n1\t38\t1.200\n2\tS|M\t0,5\n")
    found = read.catalog(file, filterable=["size"], numeric=["price"])
    assert (found["filter:size"], found["numeric:price"]) == ([["38"], ["S", "M"]], [1200, 0.5])


def test_parquet_types_of_other_writers(read, tmp_path):
    ids = ["00112233-4455-6677-8899-aabbccddeeff", "ffeeddcc-bbaa-9988-7766-554433221100"]
    columns = {
        "item_id": pa.array([bytes.fromhex(each.replace("-", "")) for each in ids], pa.uuid()),
        "raw": [b"mug", None],
        "paths": [[["Home", "Kitchen"], ["Gifts"]], None],
        "points": pa.array([["Light", None, "Cheap"], []], pa.large_list(pa.large_string())),
        "emb": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
    }
    roles = {"text": ["raw", "points"], "categorical": ["paths"], "vector": "emb"}
    assert list(read.catalog(save(tmp_path / "i.parquet", columns), **roles).values()) == [
        ids, ["mug", None], ["Light Cheap", None], [["Home", "Kitchen", "Gifts"], None],
        [[1, 2], [3, 4]],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([b"a", b"b", b"\xff"], 'row 3, column "x": the value is not text'),
        ([{"a": 1}] * 3, 'row 1, column "x": it has the type struct'),
    ],
)
def test_a_parquet_column_that_cannot_be_used_is_named(read, tmp_path, cells, expected):
    file = save(tmp_path / "i.parquet", {"item_id": [1, 2, 3], "x": cells})
    assert expected in refusal(read.catalog, file, categorical=["x"])


def test_a_json_number_is_not_read_by_the_decimal_mark_of_text(read, tmp_path):
    file = save(tmp_path / "i.jsonl", '{"item_id": 1, "kilos": 1.234, "price": "1,5"}')
    found = read.catalog(file, numeric=["kilos", "price"])
    assert (found["numeric:kilos"], found["numeric:price"]) == ([1.234], [1.5])
