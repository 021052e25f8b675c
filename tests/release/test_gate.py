"""The gate, on real versions that were spoilt as real pipelines spoil them."""

from datetime import datetime

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.project import DAYS, day, events_before, make_items
from tests.versions import copy_version, make_live
from twotower.index.record import IndexRecord
from twotower.steps import embed
from twotower.version.arrow import map_batches, write_table
from twotower.version.files import INDEX_RECORD
from twotower.version.plan import Night


def failed(project, version):
    return {check.name for check in project.store.verdict(version).failed}


def reembed_with(project, monkeypatch, spoil):
    """Re-embed with each part of the vectors passed through `spoil`."""

    def spoiling(spark, towers, catalog, out, honest=embed.embed_catalog):
        stats = honest(spark, towers, catalog, out)
        for name in out.files():
            embed.save_array(out, name, spoil(np.array(embed.load_array(out / name))))
        return stats

    monkeypatch.setattr(embed, "embed_catalog", spoiling)
    return project.cli("reembed")


def test_a_nan_model_is_refused_and_cannot_be_forced(project, monkeypatch):
    from twotower.model.towers import Towers

    def diverged(towers, *arguments, save=Towers.save):
        for weight in towers.parameters():
            weight.data.fill_(float("nan"))
        save(towers, *arguments)

    live = project.live
    monkeypatch.setattr(Towers, "save", diverged)
    reply = project.cli("run", "--as-of", day(DAYS))
    assert (reply.status, reply["outcome"]) == (3, "refused")
    assert "finite vectors: 240 of 240" in reply.err
    forced = project.cli("promote", reply["version"], "--force")
    assert forced.status == 1 and "cannot be served" in forced.err and project.live == live
    assert b"refused by the gate" in project.store.report(reply["version"])


def test_vectors_under_the_wrong_ids_are_refused_until_forced(project, monkeypatch):
    live = project.live
    reply = reembed_with(project, monkeypatch, np.random.default_rng(0).permutation)
    version, quality = reply["version"], project.store.verdict(reply["version"]).quality
    assert (reply.status, project.live) == (3, live)
    assert failed(project, version) == {"bestsellers", "live version"}
    assert f"recall@24: {quality.recall:.3f} ± " in reply.err
    assert f"The live version: {quality.live:.3f}. This version is worse." in reply.err
    assert project.cli("promote", version).status == 3
    assert project.cli("promote", version, "--force", "--reason", "trust me")["live"] == version
    entry = project.cli("status")["log"][-1]
    assert (entry["forced"], entry["reason"], entry["was"]) == (True, "trust me", live)


def test_collapsed_vectors_are_refused(project, monkeypatch):
    reply = reembed_with(project, monkeypatch, lambda vectors: np.full_like(vectors, 0.06))
    assert reply.status == 3 and "collapse" in failed(project, reply["version"])


def test_a_shuffled_id_table_is_refused(project, tmp_path):
    import pyarrow as pa

    store = project.store
    [ids] = map_batches(store.fetch(project.live)[0] / "items.arrow")
    order = np.random.default_rng(0).permutation(len(ids))
    write_table(tmp_path / "ids", pa.table({"key": ids["key"], "id": ids["id"].take(order)}))
    copy_version(store, store, "shuffled", {"items.arrow": tmp_path / "ids"})
    assert project.cli("promote", "shuffled").status == 3


def test_another_versions_index_cannot_be_forced(project, second_night):
    other = second_night.store.fetch(second_night.live)[0]
    borrowed = {name: other / name for name in ("index.faiss", INDEX_RECORD)}
    copy_version(project.store, project.store, "mixed", borrowed)
    for options, status in (([], 3), (["--force"], 1)):
        reply = project.cli("promote", "mixed", *options)
        assert reply.status == status and "do not belong together" in reply.err
    assert project.live != "mixed"


@pytest.mark.parametrize("tower", ["user", "item"])
def test_a_tower_that_no_longer_gives_its_probes_is_refused(project, tower):
    from twotower.errors import DamagedError
    from twotower.model.towers import ItemEncoder, UserEncoder

    folder = project.store.fetch(project.live)[0] / "towers"
    probes = load_file(folder / "probes.safetensors")
    save_file(probes | {tower: probes[tower] + 0.01}, folder / "probes.safetensors")
    with pytest.raises(DamagedError, match=f"the {tower} tower no longer"):
        {"user": UserEncoder, "item": ItemEncoder}[tower](folder)


def test_an_index_that_misses_its_recall_is_refused(project, monkeypatch):
    from twotower.steps import index

    def lazy(**fields):
        return IndexRecord(
            **fields | {"budget": fields["budget"].scaled(0.01).model_copy(update={"target": 0})}
        )

    def anywhere(quantizer, points):
        return np.arange(len(points), dtype=np.int32) % len(quantizer.centroids)

    monkeypatch.setattr(index, "IndexRecord", lazy)
    monkeypatch.setattr(index.Quantizer, "assign", anywhere)
    monkeypatch.setattr("pyspark.RDD.foreach", lambda rdd, work: list(map(work, rdd.collect())))
    project.write("items.parquet", make_items(6000))
    project.append("[index]\nexact_up_to = 0\n")
    assert "index recall" in failed(project, project.cli("reembed")["version"])


def test_bad_input_is_refused_on_each_count(project):
    events = events_before(day(DAYS - 2)).query(f"timestamp > '{day(20)}T00:00Z'")
    events.loc[events.index[::5], "user_id"] = None
    project.write("events.parquet", events)
    project.write("items.parquet", make_items(160).assign(price=np.nan, in_stock=False))
    live, reply = project.live, project.cli("run", "--as-of", day(DAYS))
    assert (reply.status, project.live) == (3, live)
    assert failed(project, reply["version"]) >= {
        "catalogue size", "filled columns", "filter columns", "rows left out", "last day",
        "history",
    }  # fmt: skip
    assert "160 items; the live version has 240" in reply.err

    # No newer release can be compared with it, so none lifts the refusal.
    later = datetime.fromisoformat(f"{day(DAYS + 1)}T00:00Z")
    make_live(
        project.store,
        copy_version(project.store, project.store, "later", night=Night(later, later)),
    )
    assert project.cli("promote", reply["version"]).status == 3
