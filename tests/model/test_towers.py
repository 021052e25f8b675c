import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from tests.model.planted import DAY, taste_log, titled_items, trained
from twotower.errors import DamagedError
from twotower.model.export import write_user_graph
from twotower.model.towers import ItemEncoder, Towers
from twotower.model.user_encoder import UserEncoder

HISTORIES = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 119)), max_size=20).map(sorted)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    more = {
        "vector:made": [None if i % 7 == 0 else np.sin(np.arange(24) * i) for i in range(120)],
        "numeric:price": [None if i % 5 == 0 else i for i in range(120)],
    }
    return trained(tmp_path_factory.mktemp("model"), taste_log(), titled_items().assign(**more))


@settings(max_examples=30)
@given(rows=st.lists(st.integers(0, 119), max_size=40))
def test_batch_and_order_never_change_an_items_vector(model, rows):
    batch = model.catalog.take(pa.array(rows, pa.int64()))
    expected = model.vectors[[int(item) for item in batch["item_id"].to_pylist()]]
    encoder = ItemEncoder(model.folder)
    np.testing.assert_array_equal(encoder.embed(batch), expected)
    np.testing.assert_array_equal(
        encoder.embed(batch.slice(len(rows) // 2)), expected[len(rows) // 2 :]
    )


@settings(max_examples=30)
@given(history=HISTORIES)
def test_a_basket_has_no_order(model, history):
    other = sorted(history, key=lambda event: (event[0], -event[1]))
    times = [day * DAY for day, _ in history]
    found = [model.user([item for _, item in events], times) for events in (history, other)]
    np.testing.assert_allclose(*found, atol=1e-4)


@settings(max_examples=20)
@given(histories=st.lists(HISTORIES, min_size=1, max_size=5))
def test_users_in_one_call_do_not_affect_each_other(model, histories):
    days, items = np.array([e for history in histories for e in history], int).reshape(-1, 2).T
    offsets = np.cumsum([0, *map(len, histories)])
    at = np.full(len(histories), model.inputs.as_of)
    together = model.users.encode(model.vectors[items], offsets, days * DAY, at, None)
    for vector, start, end in zip(together, offsets, offsets[1:], strict=False):
        np.testing.assert_allclose(
            vector, model.user(items[start:end], days[start:end] * DAY), atol=1e-4
        )


def test_only_the_newest_events_of_a_long_history_are_read(model):
    history = np.arange(5000) % 120
    newest = history[-model.users.max_history :]
    np.testing.assert_array_equal(model.user(history), model.user(newest))


@pytest.mark.parametrize(("tower", "encoder"), [("item", ItemEncoder), ("user", UserEncoder)])
def test_a_tower_that_has_shifted_is_refused(model, tmp_path, tower, encoder):
    file = shutil.copytree(model.folder, tmp_path / "towers") / f"{tower}.safetensors"
    save_file({name: weight + 0.01 for name, weight in load_file(file).items()}, file)
    write_user_graph(file.with_name("user.onnx"), Towers.load(file.parent).user)
    with pytest.raises(DamagedError, match=f"the {tower} tower no longer gives"):
        encoder(file.parent)


def test_a_reader_needs_nothing_of_the_item_tower(model, tmp_path):
    unwanted = shutil.ignore_patterns("item*", "ids*", "popularity*", "training*")
    folder = shutil.copytree(model.folder, tmp_path / "towers", ignore=unwanted)
    assert UserEncoder(folder).dim == model.vectors.shape[1]
