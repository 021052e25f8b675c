import numpy as np
import pyarrow as pa
import pytest
import xxhash

from twotower.version.ids import open_ids, write_ids


def key(text):
    return int.from_bytes(xxhash.xxh64_digest(text.encode(), 42), signed=True)


def table(folder, ids):
    ids = sorted(ids, key=key)
    keys = np.array(list(map(key, ids)), np.int64)
    write_ids(folder / "ids", keys, pa.chunked_array([ids[:1], ids[1:]], pa.string()))
    return open_ids(folder / "ids"), ids


@pytest.mark.parametrize("known", [[], ["7"], ["0104257", "104257", "é", "a b", "'; --", "\0"]])
def test_ids_are_text_and_unknown_ones_have_no_row(tmp_path, known):
    ids, order = table(tmp_path, known)
    asked = ["07", *known, "", *known, "0104257.0"]
    assert ids.rows(asked).tolist() == [order.index(a) if a in known else -1 for a in asked]
    assert ids.names(np.arange(len(known))) == order


def test_ids_that_share_a_stored_key_are_told_apart(tmp_path):
    seen = {}
    second = next(t for t in map(str, range(10**6)) if seen.setdefault(key(t) >> 32, t) != t)
    first = seen[key(second) >> 32]
    ids, order = table(tmp_path, [first, second, "other"])
    assert ids.rows([second, first]).tolist() == [order.index(second), order.index(first)]
    (tmp_path / "one").mkdir()
    assert table(tmp_path / "one", [first])[0].rows([second, first]).tolist() == [-1, 0]


def test_an_id_may_be_spelt_as_a_spreadsheet_saved_it(tmp_path):
    ids, order = table(tmp_path, ["17850", "1.5"])
    assert ids.rows(["17850.0", " 17850 ", "1.50"]).tolist() == [order.index("17850")] * 2 + [-1]
