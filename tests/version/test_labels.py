import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from twotower.version.files import LABELS
from twotower.version.labels import Labels, write_labels

VALUES = st.sampled_from(["a", "b", "c", None])


@given(st.lists(st.none() | st.lists(VALUES, max_size=3), min_size=1, max_size=6), st.booleans())
def test_each_item_has_each_of_its_values_once(tmp_path_factory, cells, single):
    folder = tmp_path_factory.mktemp("labels")
    if single:
        cells = [(cell or [None])[:1] for cell in cells]
        column = pa.array([cell[0] for cell in cells], pa.string())
    else:
        column = pa.array(cells, pa.list_(pa.string()))
    write_labels(folder, [pa.chunked_array([column])])
    labels = Labels(folder / LABELS / "0")
    places, codes = labels.of(np.arange(len(cells)))
    expected = {(row, value) for row, cell in enumerate(cells) for value in cell or () if value}
    assert sorted(zip(places.tolist(), labels.values(codes), strict=True)) == sorted(expected)
    wanted = set(labels.values(codes[:1]))
    assert labels.having(codes[:1].tolist()).tolist() == [
        bool(wanted & {*(c or ())}) for c in cells
    ]
