"""Stored towers run with their own sizes and constants, whatever the defaults have become."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.model.planted import DAY, Trained, taste_log, titled_items, trained
from twotower.features.tokens import TextRules
from twotower.model import architecture
from twotower.model.architecture import Hyperparameters, read_architecture
from twotower.model.towers import ItemEncoder, UserEncoder

FIXTURE = Path(__file__).parents[1] / "formats" / "format-1.tar.gz"
OTHER = Hyperparameters(
    event_layers=2,
    attention_width=48,
    attention_heads=3,
    feed_forward_width=40,
    dropout=0.1,
    dislike_scale=2.0,
    age_edges=(1, DAY),
    step_edges=(1, 5),
    masked_logit=-1e5,
    sharpness_scale=4.0,
    popularity_scale=6.0,
    popularity_offset=0.1,
    item_popularity_scale=0.3,
    item_popularity_smoothing=0.5,
    text=TextRules(max_characters=3, unspaced_scripts="a-f"),
)


def hyperparameters(folder):
    return Hyperparameters(**read_architecture(folder).model_dump())


def outputs(folder, catalog):
    items = ItemEncoder(folder).embed(catalog)
    return np.vstack([items, UserEncoder(folder).probe(folder, items)])


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Trained:
    return trained(tmp_path_factory.mktemp("model"), taste_log(), titled_items(), epochs=1)


@pytest.fixture(scope="module")
def format_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(folder, filter="data")
    return max((folder / "store" / "versions").iterdir())


def test_saved_towers_ignore_a_change_of_defaults(model, monkeypatch):
    before = outputs(model.folder, model.catalog)
    monkeypatch.setattr(architecture, "DEFAULTS", OTHER)
    np.testing.assert_array_equal(outputs(model.folder, model.catalog), before)


def test_towers_of_format_1_ignore_a_change_of_defaults(format_1, monkeypatch):
    towers = format_1 / "towers"
    assert set(json.loads((towers / "towers.json").read_text())) == {"dim", "max_history", "widths"}
    catalog = pa.concat_batches(pq.read_table(format_1 / "catalog").sort_by("row").to_batches())
    before = outputs(towers, catalog)
    monkeypatch.setattr(architecture, "DEFAULTS", OTHER)
    np.testing.assert_array_equal(outputs(towers, catalog), before)
    np.testing.assert_allclose(before[: len(catalog)], np.load(format_1 / "vectors.npy"), atol=1e-3)


def test_new_towers_take_the_defaults_and_keep_them(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(architecture, "DEFAULTS", OTHER)
        new = trained(tmp_path, taste_log(), titled_items(), epochs=1)
        before = outputs(new.folder, new.catalog)
    assert hyperparameters(new.folder) == OTHER
    np.testing.assert_array_equal(outputs(new.folder, new.catalog), before)


def test_a_warm_start_keeps_its_parents_architecture(model, format_1, tmp_path, monkeypatch):
    monkeypatch.setattr(architecture, "DEFAULTS", OTHER)
    for name, parent in {"saved": model.folder, "format-1": format_1 / "towers"}.items():
        dim = read_architecture(parent).dim
        child = trained(
            tmp_path / name, taste_log(), titled_items(), parent=parent, dim=dim, epochs=1
        )
        assert child.stats.warm
        assert hyperparameters(child.folder) == hyperparameters(parent) != OTHER


def test_the_architecture_is_read_without_torch():
    code = "import sys, twotower.model.architecture; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
