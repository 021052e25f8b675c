import math

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from twotower.columns import InputColumn, Role
from twotower.errors import InputError
from twotower.features.tokens import categories, words
from twotower.features.vectors import unit_vectors
from twotower.features.vocabulary import Vocabulary

SCHEMA = pa.schema(
    {"text:a": pa.string(), "categorical:b": pa.list_(pa.string()), "numeric:c": pa.float64()}
)
LABELS = st.none() | st.lists(st.none() | st.text(max_size=2), max_size=3)
ROWS = st.tuples(st.none() | st.text(max_size=12), LABELS, st.none() | st.floats())


def tokens(text):
    return set(words(pa.array([text])).keys)


def test_a_token_is_an_unsalted_hash_of_its_word():
    digest = xxhash.xxh64_intdigest(b"tea", xxhash.xxh32_intdigest(b"text"))
    assert tokens("Tea!") == {np.uint64(digest).view(np.int64)}


def test_spellings_of_one_word_agree():
    assert tokens("CAFE\u0301\u00a0２") == tokens("café, 2") != tokens("cafe 2")
    labels = categories(InputColumn(Role.CATEGORICAL, "b"), pa.array(["CAFE\u0301", "café"]))
    assert labels.keys[0] == labels.keys[1]


@pytest.mark.parametrize(
    ("title", "word"),
    [("无线蓝牙耳机Pro", "耳机"), ("กาแฟเย็น", "กาแฟ"), ("緑茶ティーバッグ", "ティー")],
)
def test_words_of_unspaced_scripts_are_found_inside_titles(title, word):
    assert tokens(word) < tokens(title)
    assert not tokens(word[::-1]) < tokens(title)


def test_weights_are_tf_idf_at_unit_length():
    batch = pa.record_batch({"text:a": ["green tea", "tea", "green tea pot", None]})
    bags = Vocabulary.fit(batch).bags(batch).toarray()
    tea, green = 1 + math.log(5 / 4), 1 + math.log(5 / 3)
    assert bags[0] @ bags[1] == pytest.approx(tea / math.hypot(tea, green))
    assert bags[0] @ bags[2] == pytest.approx(1)  # no other title has "pot"
    assert not bags[3].any()


@given(st.lists(ROWS, min_size=1, max_size=6))
def test_any_row_has_a_finite_bag_of_its_own(rows):
    batch = pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=SCHEMA)
    vocabulary = Vocabulary.fit(batch)
    together = vocabulary.bags(batch).toarray()
    assert np.isfinite(together).all()
    for number, bag in enumerate(together):
        np.testing.assert_array_equal(vocabulary.bags(batch.slice(number, 1)).toarray()[0], bag)


@pytest.mark.parametrize("bad", [[1.0], [1.0, math.nan], [1.0, None]])
def test_a_bad_vector_is_named(bad):
    batch = pa.record_batch({"item_id": ["a", "b", "c"], "vector:v": [[3.0, 4.0], None, bad]})
    found = unit_vectors(batch.slice(0, 2), {InputColumn(Role.VECTOR, "v"): 2})
    np.testing.assert_allclose(found, [[0.6, 0.8], [0, 0]])
    with pytest.raises(InputError, match='column v: the vector of item "c"'):
        unit_vectors(batch, {InputColumn(Role.VECTOR, "v"): 2})
