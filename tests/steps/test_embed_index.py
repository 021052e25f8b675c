import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.project import make_items
from twotower import Retriever
from twotower.model.towers import ItemEncoder
from twotower.steps.embed import embed_catalog, load_array
from twotower.store.folder import Folder


def embedded(spark, version, parts, out):
    out = Folder(str(out))
    embed_catalog(spark, Folder(str(version / "towers")), Folder(str(parts)), out)
    return np.concatenate([load_array(out / name) for name in out.files()])


@pytest.mark.parametrize("items", [1, 3, 240])
def test_no_order_partitioning_or_retry_changes_a_vector(spark, first_night, tmp_path, items):
    version, _ = first_night.store.fetch(first_night.live)
    catalog = pq.read_table(version / "catalog").sort_by("row")
    rows = np.random.default_rng(0).permutation(len(catalog))[:items]
    (tmp_path / "parts").mkdir()
    for number, share in enumerate(np.array_split(rows, 5)):  # with few items, some are empty
        pq.write_table(catalog.take(share), tmp_path / "parts" / f"{number}", row_group_size=30)
    # What a killed attempt leaves: one task's whole file, and another's draft.
    (tmp_path / "out").mkdir()
    np.save(tmp_path / "out" / f"{0:012}.npy", np.zeros((1, 1)))
    (tmp_path / "out" / "_draft").write_bytes(b"torn")
    vectors = embedded(spark, version, tmp_path / "parts", tmp_path / "out")
    assert np.array_equal(vectors, np.load(version / "vectors.npy")[rows])
    alone = ItemEncoder(version / "towers").embed(catalog.take(rows[:1]).to_batches()[0])
    assert np.array_equal(vectors[:1], alone.astype(np.float16))


def test_an_approximate_index_is_built_on_the_executors_and_verified(project):
    items = make_items(6000).drop(index=[1, 2])
    project.write("items.parquet", items)
    project.file.write_text(project.file.read_text() + "[index]\nexact_up_to = 0\nk = 50\n")
    assert project.cli("reembed")["outcome"] == "promoted"
    stats = project.store.manifest(project.live).stats.index
    assert stats.kind == "IVF,SQ8" and stats.recall >= 0.95 and len(stats.curve) > 1
    with Retriever(project.config.store) as retriever:
        everything = retriever.recommend([], k=10_000).item_ids
        sold_out = retriever.recommend(["00001"], k=10_000, where={"in_stock": False}).item_ids
    assert sorted(everything) == items.item_id.tolist()
    assert sorted(sold_out) == items.item_id[~items.in_stock].tolist()
