import os
from datetime import timedelta

import pytest

from tests.tables.reading import AS_OF, refusal, save, utc
from twotower.config.inputs import Catalog, Events
from twotower.errors import TwoTowerError
from twotower.tables.files import check_unchanged, list_files, newest_snapshot
from twotower.times import now


def listed(root, pattern, names, kind=Events, as_of=AS_OF, **options):
    for name in names:
        save(root / name, "x")
    files = list_files(kind(path=f"{root}/{pattern}", **options), as_of)
    return [file.path.removeprefix(f"{root}/") for file in files]


def test_a_folder_is_its_data_files_in_name_order(tmp_path):
    save(tmp_path / "e/empty.csv", "")
    names = ["e/b.csv", "e/a/c.csv", "e/_SUCCESS", "e/.b.csv.crc", "e/_temporary/0/d.csv"]
    assert listed(tmp_path, "e", names) == ["e/a/c.csv", "e/b.csv"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a1.csv", "a[1].csv"]),
        ("a[1].csv", ["a[1].csv"]),
        ("a[0-9].csv", ["a1.csv"]),
        ("x [old] {2}/*.csv", ["x [old] {2}/b.csv"]),
        ("*/*/c.*", ["x [old] {2}/y/c.csv"]),
        ("**/[bc].csv", ["x [old] {2}/b.csv", "x [old] {2}/y/c.csv"]),
    ],
)
def test_a_name_that_exists_is_no_pattern(tmp_path, pattern, expected):
    names = ["a1.csv", "a[1].csv", "x [old] {2}/b.csv", "x [old] {2}/y/c.csv"]
    assert listed(tmp_path, pattern, names) == expected


def test_nothing_to_read_is_refused(tmp_path):
    assert "gone.csv: no such file" in refusal(listed, tmp_path, "gone.csv", [])
    assert "*.csv: no such file" in refusal(listed, tmp_path, "no/*.csv", [])
    save(tmp_path / "failed.csv", "")
    assert "failed.csv: the file is empty" in refusal(listed, tmp_path, "failed.csv", [])


def test_a_delta_folder_is_not_taken_for_plain_parquet(tmp_path):
    assert "`table`" in refusal(listed, tmp_path, "d", ["d/a.parquet", "d/_delta_log/0.json"])


DAYS = [f"e/dt=2024-{day}/a" for day in ("05-27", "05-28", "05-29", "05-31", "06-01", "06-02")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, DAYS[:4]),
        ({"as_of": AS_OF + timedelta(seconds=1)}, DAYS[:5]),
        ({"timezone": "Asia/Tokyo"}, DAYS[:5]),  # 1 June began there nine hours ago
        ({"timezone": "America/New_York"}, DAYS[:4]),
        ({"window_days": 3}, DAYS[1:4]),  # 28 May may end on the 29th in UTC
        ({"kind": Catalog}, DAYS),
    ],
)
def test_date_partitions_are_pruned(tmp_path, options, expected):
    assert listed(tmp_path, "e", DAYS, **options) == expected


def test_year_and_month_folders_are_pruned_and_other_dates_are_not(tmp_path):
    kept = ["e/export_date=2025-01-01/a", "e/year=2023/month=12/a", "e/year=2024/month=5/day=31/a"]
    later = ["e/year=2024/month=06/a", "e/year=2025/month=1/a"]
    assert listed(tmp_path, "e", kept + later) == kept


def test_a_date_that_the_path_spells_out_prunes_nothing(tmp_path):
    assert listed(tmp_path, "dt={date}/*", ["dt=2024-06-01/a"]) == ["dt=2024-06-01/a"]


def test_only_later_partitions_are_refused(tmp_path):
    assert "run from dt=2024-06-01/a to dt=2024-06-02/a" in refusal(listed, tmp_path, "e", DAYS[4:])


def test_the_newest_snapshot_has_files_and_is_not_in_the_future(tmp_path):
    for day in ("2024-01-30", "2024-01-31", (now() + timedelta(days=2)).date()):
        save(tmp_path / f"day={day}/items-{day}.csv", "x")
    (tmp_path / "day=2024-02-01").mkdir()
    pattern = f"{tmp_path}/day={{date}}/items-{{date}}.csv"
    assert newest_snapshot(Catalog(path=pattern)) == utc(2024, 1, 31)
    assert newest_snapshot(Catalog(path=str(tmp_path))) is None
    assert "no files for any date" in refusal(newest_snapshot, Catalog(path=pattern + ".gz"))


def test_a_changed_or_missing_file_is_named(tmp_path):
    file = save(tmp_path / "a.csv", "x")
    files = list_files(Events(path=str(file)), AS_OF)
    check_unchanged(files)
    os.utime(file, (1, 1))
    with pytest.raises(TwoTowerError, match=r"a\.csv changed"):
        check_unchanged(files)
    file.unlink()
    with pytest.raises(TwoTowerError, match=r"a\.csv went away"):
        check_unchanged(files)


@pytest.mark.parametrize("line", ['{"item_id":1}{"item_id":2}', '{"item_id":1},{"item_id":2}'])
def test_two_json_objects_on_a_line_are_refused(read, tmp_path, line):
    file = save(tmp_path / "i.jsonl", f'{{}}\n{{"item_id":"}}{{"}}\n{line}\n')
    assert f'i.jsonl, line 3: "{line}" is not one' in refusal(read.catalog, file)
