import json
import subprocess
import sys

import pytest

from tests.tables.reading import micros, save, utc
from twotower.cli import main
from twotower.config import load_config

EVENTS = "user_id,item_id,timestamp\n1,a,2024-05-01\n1,b,2024-05-02\n"


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """Writes the files, and returns the config and the open questions."""
    monkeypatch.chdir(tmp_path)

    def run(files, *flags):
        for name, content in files.items():
            save(tmp_path / name, content)
        assert main(["init", *files, *flags, "--json"]) == 0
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
    assert config.serve.exclude_seen
    assert config.catalog.model_dump(exclude_defaults=True, exclude={"path"}) == {
        "id": "SKU",
        "text": ["Product Name"],
        "categorical": ['Tags "new"', "brand_id"],
        "numeric": ["Price"],
        "filterable": ["Price", "active", "added"],
    }
    expected = [("1", "007", micros(2024, 1, 31)), ("2", "8", micros(2024, 2, 1))]
    assert read.events(**config.events.model_dump()) == expected
    assert read.catalog(**config.catalog.model_dump())["item_id"] == ["007", "8"]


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
    assert (config.serve.exclude_seen, config.catalog) == (exclude_seen, None)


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


def test_another_encoding_is_asked_for_and_kept(init, tmp_path, capsys):
    files = {"e.csv": EVENTS.replace(",a,", ",é,").encode("cp1252")}
    assert main(["init", str(save(tmp_path / "e.csv", files["e.csv"]))]) == 2
    assert "--encoding" in capsys.readouterr().err
    assert init(files, "--encoding", "cp1252")[0].events.encoding == "cp1252"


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
