from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tables.reading import micros, refusal, save, utc
from twotower.config.inputs import Events
from twotower.tables.times import times as read_times

HEAD = "user_id;item_id;timestamp\n"
MOMENT = micros(2024, 1, 31, 20, 5)
SECONDS = MOMENT // 10**6


def times(read, folder, texts, **options):
    rows = "".join(f"{i:03};a;{text}\n" for i, text in enumerate(texts))
    return [row[2] for row in read.events(save(folder / "e.csv", HEAD + rows), **options)]


def test_spellings_in_a_zone(read, tmp_path):
    """Berlin is one hour ahead of UTC in January, and two in May."""
    clocks = [
        "2024-01-31 21:05:00", "2024-01-31T21:05", "2024/1/31 21:05", "31.01.2024 21:05",
        "31/01/2024, 9:05:00 PM", "31 Jan 2024 21:05", "January 31, 2024 9:05pm", "20240131T210500",
    ]  # fmt: skip
    instants = [
        "2024-01-31T20:05:00Z", "2024-01-31T20:05Z", "2024-01-31 15:05:00-05:00",
        "2024-02-01 01:35:00.000 +0530", "2024-01-31 22:05:00+02", "2024-01-31 20:05:00 UTC",
        "Wed, 31 Jan 2024 20:05:00 GMT", "2024-02-01 05:05:00 Asia/Tokyo",
        "2024-01-31 15:05 America/New_York", "2024-01-31 3:05 pm America/New_York",
        SECONDS, f"{SECONDS}.0", SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9,
    ]  # fmt: skip
    expected = dict.fromkeys(clocks + instants, MOMENT) | {
        "2024-05-02": micros(2024, 5, 1, 22),
        "20240502": micros(2024, 5, 1, 22),
        "02/05/2024 12:30 AM": micros(2024, 5, 1, 22, 30),
        "02/05/2024 12:30 PM": micros(2024, 5, 2, 10, 30),
        "2024-01-31 21:05:00,25": MOMENT + 250_000,
        "2024-01-31T20:05:00.123456789Z": MOMENT + 123_456,
        f"{SECONDS}.5": MOMENT + 500_000,
    }
    found = times(read, tmp_path, expected, timezone="Europe/Berlin")
    assert dict(zip(expected, found, strict=True)) == expected


def test_one_late_value_decides_for_the_month_first(read, tmp_path):
    found = times(read, tmp_path, ["01/02/2024"] * 200 + ["1/31/2024"])
    assert found == [micros(2024, 1, 2)] * 200 + [micros(2024, 1, 31)]


@pytest.mark.parametrize(
    ("texts", "place"),
    [
        (["01/02/2024", "03/04/2024"], 'line 2 (the first of 2 such rows), column "timestamp"'),
        (["13/01/2024", "14/01/2024", "01/15/2024"], 'line 4, column "timestamp": "01/15/2024"'),
        (
            ["2024-01-31", "45352.35", "202401310830", "2024", "08:30", "2024-02-30", "", "1/2/24",
             "2024-01-31 08:30:00 BST", "2024-02-30 08:30:00+02"],
            "line 3 (the first of 9 such rows)",
        ),
    ],
    ids=["either order", "both orders", "no times"],
)  # fmt: skip
def test_a_doubtful_time_is_refused(read, tmp_path, texts, place):
    message = refusal(times, read, tmp_path, texts)
    assert place in message
    assert "`time_format`" in message


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("%d/%m/%y %I:%M %p", "1/02/24 8:30 PM", micros(2024, 2, 1, 19, 30)),
        ("%a %Y%m%d at %H%M%S.%f%z", "Thu 20240201 at 083000.5+0200",
         micros(2024, 2, 1, 6, 30, 0, 500_000)),
        ("'%j' %%d %Y'", "'032' %d 2024'", micros(2024, 1, 31, 23)),
        ("%m/%d/%Y", "02/01/2024 8:30", micros(2024, 2, 1, 7, 30)),
        ("%F %T%z", "2024-02-01 08:30:00Z", micros(2024, 2, 1, 8, 30)),
        ("spreadsheet", "45322,87847", MOMENT),
        ("seconds", "12", 12_000_000),
    ],
)  # fmt: skip
def test_time_format(read, tmp_path, form, text, expected):
    assert times(read, tmp_path, [text], time_format=form, timezone="Europe/Berlin") == [expected]


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ("%d/%m", "has no year"),
        ("%d/%M/%Y", "has no month (%m)"),
        ("%Y-%m-%d %H:%m", "gives the month twice"),
        ("%F %I:%M", "has no AM or PM"),
        ("%F %Q", "has %Q"),
        ("dd/MM/yyyy", "has no day"),
    ],
)
def test_a_time_format_that_describes_no_time_is_refused(form, fault):
    source = Events(path="e.csv", time_format=form)
    assert fault in refusal(read_times, pa.array(["05/03/2024"]), None, source)


def test_a_time_format_with_an_offset_reads_no_impossible_date(read, tmp_path):
    message = refusal(times, read, tmp_path, ["2024-02-30 08:30:00+02"], time_format="%F %T%z")
    assert "does not fit time_format" in message


def test_parquet_times_of_every_type(read, tmp_path):
    instant, clock = utc(2024, 1, 31, 20, 5), datetime.fromisoformat("2024-01-31 21:05")
    columns = {
        "zoned ns": pa.array([instant], pa.timestamp("ns", "Asia/Tokyo")),
        "naive ns": pa.array([clock], pa.timestamp("ns")),
        "zoned ms": pa.array([instant], pa.timestamp("ms", "UTC")),
        "naive us": pa.array([clock], pa.timestamp("us")),
        "double": [float(SECONDS)],
        "long": [SECONDS * 10**9],
        "date": [date(2024, 2, 1)],
    }
    expected = dict.fromkeys([*columns, "int96"], MOMENT) | {"date": micros(2024, 1, 31, 23)}
    for name, column in columns.items():
        save(tmp_path / f"{name}.parquet", {"user_id": [name], "item_id": [1], "timestamp": column})
    legacy = pa.table({"user_id": ["int96"], "item_id": [1], "timestamp": [instant]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(legacy, tmp_path / "int96.parquet", **options)
    together = read.events(tmp_path, timezone="Europe/Berlin")
    assert {user: time for user, _, time in together} == expected
