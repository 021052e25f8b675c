import json
import subprocess
import sys
from datetime import time

import pyarrow as pa
import pytest

from tests.tables.reading import micros, save, utc
from twotower.cli import main
from twotower.config import load_config

EVENTS = "user_id,item_id,timestamp\n1,a,2024-05-01\n1,b,2024-05-02\n"


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """Writes the files, and returns the config and the open questions."""
    monkeypatch.chdir(tmp_path)

    def run(files, *flags, paths=()):
        for name, content in files.items():
            save(tmp_path / name, content)
        assert main(["init", *(paths or files), *flags, "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        return load_config(printed["config"]), printed["undecided"]

    return run


def test_a_shops_export_reads_with_the_config_as_written(init, read):
    events = "Orders\n\nOrder;Customer ID;SKU;Order Date\n9;1.0;007;31.01.2024\n9;2;8;01.02.2024\n"
    items = {
        "SKU": ["007", "8"],
        "Product Name": ["Mug", "Lamp"],
        'Tags "new"': [["a"], ["a", "b"]],
        "brand_id": [10, 20],
        "Price": [1.5, 3.0],
        "active": [True, False],
        "added": [utc(2024, 1, 1)] * 2,
        "emb": [[0.5, 1.0]] * 2,
        "link": ["https://example.com/1", "https://example.com/2"],
    }
    config, undecided = init({"my [data]/orders.csv": events, "items.parquet": items})
    assert undecided == []
    assert config.exclude_seen is True
    assert config.catalog.model_dump(exclude_defaults=True, exclude={"path"}) == {
        "id": "SKU",
        "text": ["Product Name"],
        "categorical": ['Tags "new"', "brand_id"],
        "numeric": ["Price"],
        "filterable": ['Tags "new"', "brand_id", "Price", "active", "added"],
        "types": {
            'Tags "new"': "text",
            "brand_id": "text",
            "Price": "number",
            "active": "boolean",
            "added": "time",
        },
    }
    expected = [("1", "007", micros(2024, 1, 31)), ("2", "8", micros(2024, 2, 1))]
    assert read.events(**config.events.model_dump()) == expected
    assert read.catalog(**config.catalog.model_dump())["item_id"] == ["007", "8"]


def test_what_the_values_decided_today_holds_on_a_night_when_they_do_not(init, read, tmp_path):
    events, items = "user_id;item_id;date\n1;a;{} 08:30\n", "id;price;country;since\na;{}\n"
    files = {"e.csv": events.format("01/31/2024"), "i.csv": items.format("1,5;SE;31.01.2024")}
    config, undecided = init(files)
    assert undecided == []
    save(tmp_path / "e.csv", events.format("02/01/2024"))
    save(tmp_path / "i.csv", items.format("1.200;46;02.01.2024"))
    assert read.events(**config.events.model_dump()) == [("1", "a", micros(2024, 2, 1, 8, 30))]
    found = read.catalog(**config.catalog.model_dump())
    assert [found[f"filter:{name}"] for name in ("price", "country", "since")] == [
        [1200], ["46"], [utc(2024, 1, 2)],
    ]  # fmt: skip


@pytest.mark.parametrize("paths", [["e.csv", "i.csv", "u.csv"], ["e.csv", "--users", "u.csv"]])
def test_a_users_file(init, read, paths):
    users = "id,age,country,member,joined\n1,31,Köln,yes,2020-01-01\n2,45,Wien,no,2021-01-01\n"
    files = {"e.csv": EVENTS, "i.csv": "id,title\na,Mug\n", "u.csv": users.encode("cp1252")}
    config, undecided = init(files, "--users-encoding", "cp1252", paths=paths)
    assert undecided == []
    assert read.users(**config.users.model_dump()) == {
        "user_id": ["1", "2"],
        "categorical:country": [["Köln"], ["Wien"]],
        "categorical:member": [["yes"], ["no"]],
        "numeric:age": [31, 45],
    }


def test_files_with_no_header(init):
    ratings = "1::0104257::8::1364690142\n2::0002844::7::1365029107\n"
    movies = "0104257::Good Men, A Few (1992)::Crime|Drama\n0002844::Fantômas (1913)::Crime\n"
    config, undecided = init({"ratings.dat": ratings, "movies.dat": movies})
    assert config.events.columns == ["user_id", "item_id", "column_3", "timestamp"]
    assert config.catalog.columns == ["item_id", "column_2", "column_3"]
    assert (config.catalog.text, config.catalog.categorical) == (["column_2"], ["column_3"])
    assert ["check the guess" in question for question in undecided] == [True, True]


@pytest.mark.parametrize(("day", "exclude_seen"), [("03", False), ("01", True)])
def test_repeats_turn_exclude_seen_off_and_duplicates_do_not(init, day, exclude_seen):
    config, _ = init({"e.csv": EVENTS + f"1,a,2024-05-{day}\n"})
    assert (config.exclude_seen, config.catalog) == (exclude_seen, None)


def test_it_says_what_it_could_not_decide(init):
    events = "who,item_id,when,qty\nx,007,01/02/2024,-1\n"
    config, undecided = init({"e.csv": events, "i.jsonl": '{"id": 7, "weight": "1,234"}'})
    keys = ["`user`", "`time_format`", "`where`", "`decimal`", '("007") is in the catalogue ("7")']
    assert [key in text for key, text in zip(keys, undecided, strict=True)] == [True] * 5
    assert (config.events.time, config.events.time_format, config.events.where) == (
        "when",
        None,
        {},
    )


def test_an_item_column_is_known_by_the_catalogues_ids(init):
    events = "user,shop,thing,ts\n1,x,a,1714521600\n"
    config, _ = init({"e.csv": events, "i.csv": "id,title\na,Mug\n"}, "--config", "new/t.toml")
    assert config.events.item == "thing"


def test_another_encoding_is_asked_for_and_kept_for_its_file_alone(init, tmp_path, capsys):
    files = {"e.csv": EVENTS.replace(",a,", ",é,").encode("cp1252"), "i.csv": "id,region\né,Köln\n"}
    assert main(["init", str(save(tmp_path / "e.csv", files["e.csv"]))]) == 2
    assert "--events-encoding" in capsys.readouterr().err
    config, _ = init(files, "--events-encoding", "cp1252")
    assert (config.events.encoding, config.catalog.encoding) == ("cp1252", "utf-8")


def test_columns_that_would_stop_the_run_are_left_out(init, read):
    items = {
        "id": ["a", "b"],
        "added": ["01/02/2020", "03/04/2020"],
        "mixed": ["13/01/2020", "01/13/2020"],
        "since": ["01/02/2020", "13/02/2020"],
        "opens": [time(9)] * 2,
        "hours": [[time(9)]] * 2,
        "lasts": pa.array([1, 2], pa.duration("s")),
        "thumbnail": [b"\xff"] * 2,
    }
    config, [question] = init({"e.csv": EVENTS, "i.parquet": items})
    assert 'the month comes first in "added", "mixed", as in' in question
    assert read.catalog(**config.catalog.model_dump()) == {
        "item_id": ["a", "b"],
        "filter:since": [utc(2020, 2, 1), utc(2020, 2, 13)],
    }


def test_a_json_array_is_called_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init", str(save(tmp_path / "e.json", '\n[{"user_id": 1}]'))]) == 2
    assert 'line 2: "[{"user_id": 1}]" is not one whole JSON object' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.parquet", {"user_id": [1], "item_id": [2]}, "date"),
        ("a.csv", "1,2\n", "date"),
        ("a.csv", "user_id,item_id,when\n1,2,2024-05-01 08:30\n", "when"),
    ],
)
def test_a_date_folder_is_the_time_where_the_files_have_none(init, name, content, column):
    config, _ = init({f"e/date=2024-05-01/{name}": content}, paths=["e"])
    assert config.events.time == column
    assert config.events.columns in (None, ["user_id", "item_id"])


@pytest.mark.parametrize(
    ("day", "clock", "is_lost"),
    [
        ("31/01/2024", "8:30 PM", True),
        ("2024-01-31 00:00:00", time(8, 30), True),
        ("20240131", "08:30:00", True),
        ("2024-01-31 08:30:00", "08:30", False),
        ("1706689800", "08:30", False),
    ],
)
def test_a_time_of_day_in_a_column_of_its_own_is_named(init, day, clock, is_lost):
    events = {"user_id": [1], "item_id": [2], "Date": [day], "Time": [clock]}
    config, undecided = init({"e.parquet": events})
    assert config.events.time == "Date"
    assert ['in "Time" are not used' in question for question in undecided] == [True] * is_lost


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        ("1,10,book,1706689800\n2,11,song,1706689801\n", False),
        ("i0,Alpha,x\ni1,Beta,y\ni2,Gamma,Book\n", False),
        ("a,Alpha,x\nb,Time,y\n", False),
        ("a,Movie,Book\nb,Beta,Book\n", False),
        ("Stock,of,May\nsku,title,2024\n1,a,2\n", True),
        ("item_id,2023,2024\n1,2,3\n", True),
        ("book,pages\nx,2\nbook,pages\ny,3\n", True),
    ],
)
def test_a_known_word_among_values_makes_no_header(init, content, has_header):
    config, _ = init({"e.csv": EVENTS, "i.csv": content})
    assert (config.catalog.columns is None) == has_header


def test_a_file_with_no_header_and_no_times_is_asked_for_them(init):
    assert "Which column is `time`" in init({"e.csv": "1,2\n3,4\n"})[1][-1]


def test_it_never_overwrites(init, tmp_path):
    mine = save(tmp_path / "twotower.toml", "mine")
    assert main(["init", str(save(tmp_path / "e.csv", EVENTS))]) == 2
    assert mine.read_text() == "mine"


def test_it_needs_no_spark_and_writes_paths_that_move_with_the_folder(tmp_path):
    save(tmp_path / "e.csv", EVENTS)
    code = "from twotower.cli import main; main(['init', 'e.csv']); import sys; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert 'path = "e.csv"' in (tmp_path / "twotower.toml").read_text()
    assert not {"pyspark", "torch"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("column", "expected", "questions"),
    [
        ("what", {"Page View": 1, "add_to_cart": 3, "remove_from_cart": 0, "Purchase": 6}, 0),
        ("event", {"order": 6, "order_returned": -6, "add_payment_info": 3, "poke": 1}, 1),
        ("rating", {"1.0": -2, "2.0": -1, "3.0": 0, "3.5": 1, "5.0": 2}, 0),
        ("rating", {"0": 0, "2": -2, "6": 0, "7": 1, "10": 2}, 0),
    ],
)
def test_a_column_of_types_gets_a_table(init, tmp_path, column, expected, questions):
    """One user does everything to one item. That is no repeat, since they buy it only once."""
    rows = (f"1,a,2024-05-0{day + 1},{value},web,{day}\n" for day, value in enumerate(expected))
    events = f"user_id,item_id,timestamp,{column},device,price\n{''.join(rows)}"
    config, undecided = init({"e.csv": events})
    assert (config.events.type, len(undecided)) == (column, questions)
    assert config.serve.exclude_seen is (True if column == "rating" else None)
    assert config.events.types == {k.lower().removesuffix(".0"): v for k, v in expected.items()}
    assert '# Not used: "device", "price"' in (tmp_path / "twotower.toml").read_text()


@pytest.mark.parametrize(
    ("column", "values"),
    [("visitor", ["New Visitor", "Returning Visitor"]), ("rating", ["1", "5", "", ""])],
)
def test_a_column_that_only_looks_like_types_is_left_out(init, column, values):
    rows = (f"{user},a,2024-05-01,{value}\n" for user, value in enumerate(values))
    config, _ = init({"e.csv": f"user_id,item_id,timestamp,{column}\n{''.join(rows)}"})
    assert config.events.type is None
