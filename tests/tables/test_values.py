import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from twotower.config.inputs import Events
from twotower.tables.times import times
from twotower.tables.values import as_ids, as_labels, numbers


def test_a_request_spells_ids_and_labels_as_a_file_does():
    written = [" 8.0 ", "08.0", "1.10", "1.2345678E7", "TRUE", "o\u0308", " "]
    assert as_ids(written) == ["8", "08.0", "1.10", "12345678", "TRUE", "o\u0308", ""]
    assert as_labels(written) == ["8", "08.0", "1.10", "12345678", "true", "\u00f6", ""]
    assert as_ids([]) == as_labels([]) == []


def test_what_a_reader_imports_is_light():
    code = "import sys, twotower.tables.catalog, twotower.tables.events; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"pyspark", "duckdb", "pandas"} & set(done.stdout.split())


@given(st.lists(st.integers(-(10**11), 10**11)), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_come_back_from_any_locale(cents, marks):
    texts = [f"{n / 100:,.2f}".translate(str.maketrans(",.", marks)) for n in cents]
    reading = numbers(pa.array(texts, pa.string()), marks[1], "")
    assert reading.values.to_pylist() == [n / 100 for n in cents]


ZONES = st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))
FORMS = [
    "%Y-%m-%dT%H:%M:%S.%f%z", "%d/%m/%Y %I:%M:%S.%f %p %z", "%a, %d %b %Y %H:%M:%S,%f GMT%z",
    "%B %d, %Y %H:%M:%S.%f %z", "%Y%m%dT%H%M%S.%f%z",
]  # fmt: skip
FIRST, LAST = datetime.fromisoformat("1900-01-01"), datetime.fromisoformat("9999-12-01")


@given(st.lists(st.tuples(st.datetimes(FIRST, LAST, timezones=ZONES), st.sampled_from(FORMS))))
def test_times_come_back_from_any_mix_of_spellings(written):
    texts = pa.array([moment.strftime(form) for moment, form in written], pa.string())
    reading = times(texts, True, Events(path="e.csv", timezone="Asia/Tokyo"))
    assert reading.values.to_pylist() == [moment.astimezone(UTC) for moment, _ in written]
