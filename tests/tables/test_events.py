import json
from datetime import date

import pyarrow as pa
import pytest
from pyarrow import csv
from pydantic import ValidationError

from tests.tables.reading import micros, refusal, save, utc
from twotower.config.inputs import Events

HEAD = "user_id,item_id,timestamp"
MAY = micros(2024, 5, 1)


def one_event(user, **more):
    return {"user_id": [user], "item_id": ["a"], "timestamp": [utc(2024, 5, 1)], **more}


def test_ids_are_text_from_every_format(read, tmp_path):
    rows = ["17850.0,0104257", " 17850 ,104257", ",1.10", "Na,12E45", "1.2345678E7, "]
    save(tmp_path / "a.csv", HEAD + "".join(f"\n{row},2024-05-01" for row in rows))
    records = [(12345678.0, "007"), (2**63 + 1, 7), (float("nan"), 1.5)]
    lines = (json.dumps({"User ID": u, "item_id": i, "timestamp": MAY}) for u, i in records)
    save(tmp_path / "b.jsonl", "\n".join(lines))
    ids = {"user_id": [123456789.0, float("nan")], "item_id": pa.array([2**63, 0], pa.uint64())}
    save(tmp_path / "c.parquet", ids | {"timestamp": [MAY, MAY]})
    assert {row[:2] for row in read.events(tmp_path)} == {
        ("17850", "0104257"), ("17850", "104257"), (None, "1.10"), ("Na", "12E45"),
        ("12345678", None), ("12345678", "007"), (str(2**63 + 1), "7"), (None, "1.5"),
        ("123456789", str(2**63)), (None, "0"),
    }  # fmt: skip


def test_na_is_no_id_among_numbers_and_is_one_among_words(read, tmp_path):
    rows = ["7,NA", "NA,mug", "NULL,mug", r"8,\N"]
    file = save(tmp_path / "e.csv", HEAD + "".join(f"\n{row},2024-05-01" for row in rows))
    assert [row[:2] for row in read.events(file)] == [
        ("7", "NA"), ("8", None), (None, "mug"), (None, "mug"),
    ]  # fmt: skip


def test_an_id_that_lost_digits_is_refused(read, tmp_path):
    excel = save(tmp_path / "e.csv", f"{HEAD}\nu,9.78031E+12,2024-05-01\n")
    assert 'line 2, column "item_id": "9.78031E+12" is an id that' in refusal(read.events, excel)
    columns = {"user_id": [1.0, 1e17], "item_id": [1, 2], "timestamp": [MAY, MAY]}
    pandas = save(tmp_path / "my 100%.parquet", columns)
    assert refusal(read.events, pandas).startswith(f'{pandas}, row 2, column "user_id"')


def test_rows_that_the_run_does_not_need_may_be_bad(read, tmp_path):
    rows = [
        "first,a,2024-05-02,buy,1", "last,a,2024-05-31 23:59:59.999999,buy,1",
        "at the as-of,a,2024-06-01,buy,1", "before the window,a,2024-05-01 23:59:59,buy,?",
        "later,1.2E+15,2024-06-02,buy,?",
        "not bought,a,soon,view,?", ",a,,buy,1",
    ]  # fmt: skip
    file = save(tmp_path / "e.csv", "\n".join([f"{HEAD},kind,n", *rows]))
    assert read.events(file, where={"kind": "buy", "n": {"gt": 0}}, window_days=30) == [
        ("first", "a", micros(2024, 5, 2)),
        ("last", "a", micros(2024, 6, 1) - 1),
        (None, "a", None),
    ]


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("u,a,2024-05-01,1,5", {"where": {"n": 5}}, "line 2: expected 4 fields and found 5"),
        ("u,a,2024-05-01,few", {"where": {"n": {"gt": 0}}}, 'column "n": "few" is not a number'),
        ("u,a,2024-07-04,1", {}, "2024-06-01T00:00:00Z. The first is at 2024-07-04T00:00:00Z"),
        ("u,a,2024-01-04,1", {"window_days": 7}, "The last is at 2024-01-04T00:00:00Z"),
        ("u,a,2024-05-01,1", {"where": {"n": "x"}}, "none of its 1 events matches `where`"),
        ("", {}, "no events in it"),
    ],
)
def test_bad_events_are_refused(read, tmp_path, row, options, expected):
    assert expected in refusal(read.events, save(tmp_path / "e.csv", f"{HEAD},n\n{row}"), **options)


def test_a_broken_json_line_is_named(read, tmp_path):
    file = save(tmp_path / "e.jsonl", '{"user_id": 1}\n\n{"user_id": 2, "item\n')
    assert "e.jsonl, line 3" in refusal(read.events, file)


def test_where_is_data(read, tmp_path):
    """Each row but the first two fails one condition. Names and values look like SQL."""
    odd, trick = "a.`b` OR 1=1", "x' OR '1'='1"
    where = {
        odd: ["Buy", trick], "n": {"gte": 1, "lt": 5}, "ok": True, "tags": "new",
        "status": {"ne": ["void", "test"]}, "shop": 7, "day": {"gt": date(2024, 1, 1)},
    }  # fmt: skip
    good = {odd: "buy", "n": 1, "ok": "yes", "tags": ["old", "new"], "status": "paid", "shop": 7.0}
    good |= {"day": "2024-01-02", "item_id": "a", "timestamp": MAY}
    changes = [
        {}, {odd: trick}, {odd: "view"}, {odd: None}, {"n": 0}, {"n": 5}, {"n": None}, {"ok": "no"},
        {"tags": ["newer"]}, {"status": "VOID"}, {"status": None}, {"shop": 8.0},
        {"day": "2024-01-01"},
    ]  # fmt: skip
    rows = [good | change | {"user_id": i} for i, change in enumerate(changes)]
    as_json = save(tmp_path / "e.jsonl", "\n".join(map(json.dumps, rows)))
    as_parquet = save(tmp_path / "e.parquet", pa.Table.from_pylist(rows).to_pydict())
    for file in (as_json, as_parquet):
        found = read.events(file, where=where, context=[odd, "shop"])
        assert found == [("0", "a", MAY, "buy", "7"), ("1", "a", MAY, trick, "7")]


@pytest.mark.parametrize(
    "options",
    [
        {"where": "n > 0"}, {"where": {"n": {"above": 0}}}, {"where": {"n": {"gt": "5"}}},
        {"where": {"n": []}}, {"where": {"n": {}}}, {"table": "and_a_path"}, {"path": None},
        {"encoding": "hex"}, {"timezone": "Berlin"}, {"separator": ""},
    ],
    ids=str,
)  # fmt: skip
def test_a_senseless_source_is_refused(options):
    with pytest.raises(ValidationError):
        Events(**{"path": "e.csv"} | options)


def test_a_source_survives_the_plans_json():
    source = Events(path="e.csv", where={"day": {"gte": date(2024, 1, 1)}, "ok": [True, 1]})
    assert Events.model_validate_json(source.model_dump_json()) == source


def test_odd_paths_and_partition_folders(read, tmp_path):
    root = tmp_path / "my [shop] {a,b} 100% #1?"
    save(root / "shop=007/dt=2024-05-01/part *.parquet", one_event("parquet"))
    save(root / "shop=a%2Fb+c/dt=2024-05-01/08:30.parquet", one_event("colon"))
    save(root / "shop=__HIVE_DEFAULT_PARTITION__/dt=2024-05-01/a.parquet", one_event("null"))
    save(root / "shop=é 1/dt=2024-05-01/a.csv", f"{HEAD}\ncsv,a,2024-05-01")
    save(
        root / "shop=2/dt=2024-05-01/a.json",
        json.dumps(dict(zip(HEAD.split(","), ["json", "a", MAY], strict=True))),
    )
    save(root / "shop=007/dt=2024-06-01/being written.parquet", "PAR1")
    shops = {row[0]: row[3] for row in read.events(root, context=["shop"])}
    assert shops == {"parquet": "007", "colon": "a/b+c", "null": None, "csv": "é 1", "json": "2"}


def test_a_cut_off_parquet_file_is_named(read, tmp_path):
    file = save(tmp_path / "e.parquet", one_event("u"))
    save(file, file.read_bytes()[:-20])
    assert refusal(read.events, file).startswith(f"{file}: cannot be read")


def test_one_element_of_a_list_must_meet_all_the_bounds(read, tmp_path):
    rows = ["apart,5|50", "within,5|15", "blank,", "missing,NA"]
    file = save(
        tmp_path / "e.csv",
        "user_id,n,item_id,timestamp\n" + "".join(f"{r},a,{MAY}\n" for r in rows),
    )
    assert [row[0] for row in read.events(file, where={"n": {"gte": 10, "lt": 20}})] == ["within"]
    assert [row[0] for row in read.events(file, where={"n": {"ne": 50}})] == ["within"]


def test_a_key_may_be_missing_from_some_json_files_but_not_from_all(read, tmp_path):
    event = {"user_id": "u", "item_id": "a", "timestamp": MAY}
    save(tmp_path / "a.jsonl", json.dumps(event))
    assert 'no column "os/kind"' in refusal(read.events, tmp_path, context=["os/kind"])
    save(tmp_path / "b.jsonl", json.dumps(event | {"os/kind": "iOS"}))
    assert {row[3] for row in read.events(tmp_path, context=["os/kind"])} == {"iOS", None}


@pytest.mark.parametrize(
    ("wanted", "expected"), [(True, ["0", "1", "2"]), (False, ["3"]), ({"ne": True}, ["3"])]
)
def test_true_on_a_column_of_numbers_means_not_zero(read, tmp_path, wanted, expected):
    rows = [
        {"user_id": i, "item_id": "a", "timestamp": MAY, "n": n}
        for i, n in enumerate([1, 2.5, -1, 0, None])
    ]
    table = pa.Table.from_pylist(rows)
    csv.write_csv(table, tmp_path / "e.csv")
    for file in (tmp_path / "e.csv", save(tmp_path / "e.parquet", table.to_pydict())):
        assert [row[0] for row in read.events(file, where={"n": wanted})] == expected


def test_where_reads_a_json_number_with_its_point(read, tmp_path):
    rows = [{"user_id": n, "item_id": "a", "timestamp": MAY, "n": n} for n in (1.125, "38,5")]
    file = save(tmp_path / "e.jsonl", "\n".join(map(json.dumps, rows)))
    assert [row[0] for row in read.events(file, where={"n": {"lt": 2}})] == ["1.125"]


def test_an_id_that_was_saved_with_a_decimal_comma(read, tmp_path):
    file = save(tmp_path / "e.csv", "user_id;item_id;timestamp\n17850,0;1,000;2024-05-01\n")
    assert read.events(file) == [("17850", "1,000", MAY)]


def test_a_type_has_one_spelling_and_one_that_is_not_named_is_null(read, tmp_path):
    cells = ["4", "4.0", '"4,50"', " Like", "40", ""]
    rows = "".join(f"\n{user},a,2024-05-01,{cell}" for user, cell in enumerate(cells))
    save(tmp_path / "a.csv", f"{HEAD},stars{rows}")
    save(tmp_path / "b.parquet", one_event("6", stars=[4.0]))
    found = read.events(tmp_path, type="stars", types={"LIKE": 2, "4.5": 2, "4": 1})
    assert [row[3] for row in found] == [0, 0, 1, 2, None, None, 0]
