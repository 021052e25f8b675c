"""Input past any limit is refused at once, with its place."""

import gzip
import json

import pytest

from tests.tables.reading import refusal, save
from twotower.cli import main

HEAD = b"user_id,item_id,timestamp\n"
EVENT = b"u,a,2024-05-01\n"
NAMES = ["user_id", "item_id", "timestamp", *(f"c{i}" for i in range(50_000))]


def bomb(start, filler):
    """Two gigabytes of text in about two megabytes: gzip members may follow one another."""
    return gzip.compress(start) + gzip.compress(filler * (2_000_000 // len(filler))) * 1000


CASES = {
    "one line.csv.gz": (lambda: bomb(HEAD + EVENT, b"x"), "line 3: the line has more than 4,000,"),
    "one line.jsonl.gz": (lambda: bomb(b'{"a": "', b"x"), "line 1: the line has more than 4,000,"),
    "blank lines.csv.gz": (lambda: bomb(HEAD + EVENT, b"\n"), "expands to over 200 times"),
    "empty cells.csv.gz": (lambda: bomb(HEAD + EVENT, b",,\n"), "expands to over 200 times"),
    "only blank lines.csv.gz": (lambda: bomb(b"", b"\n"), "first 50 lines"),
    "blank lines.jsonl.gz": (lambda: bomb(b"{}\n", b"    \n"), "expands to over 200 times"),
    "deep.jsonl": (lambda: '{"a":' + "[" * 10_000 + "]" * 10_000 + "}", "nested more than 100"),
    "wide.csv": (lambda: ",".join(NAMES) + "\n" + "1," * 50_002 + "1\n", "50,003 columns"),
    "wide.jsonl": (lambda: json.dumps(dict.fromkeys(NAMES, 1)), "50,003 columns"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_run_and_init_refuse_it(read, tmp_path, monkeypatch, capsys, name):
    make, expected = CASES[name]
    file = save(tmp_path / name, make())
    assert expected in refusal(read.events, file)
    monkeypatch.chdir(tmp_path)
    assert main(["init", name]) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    ("length", "expected"), [(2001, "more than 2,000 char"), (4_000_001, "more than 4,000,000")]
)
def test_an_overlong_id_is_refused(read, tmp_path, length, expected):
    columns = {"user_id": ["u" * 2000, "u" * length], "item_id": [1, 2], "timestamp": [10**9] * 2}
    message = refusal(read.events, save(tmp_path / "e.parquet", columns))
    assert 'row 2, column "user_id"' in message
    assert expected in message
    assert len(message) < 500


def test_brackets_in_a_json_string_are_no_nesting(read, tmp_path):
    title = '"' + "[" * 101
    file = save(tmp_path / "i.jsonl", json.dumps({"item_id": 1, "title": title}))
    assert read.catalog(file, text=["title"])["text:title"] == [title]
