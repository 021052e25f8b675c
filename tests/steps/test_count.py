import pyarrow.parquet as pq


def test_the_counts_are_those_of_the_events_that_training_reads(first_night):
    version, manifest = first_night.store.fetch(first_night.live)
    users = pq.read_table(version / "sequences").to_pylist()
    ids = pq.read_table(version / "catalog").sort_by("row")["item_id"].to_pylist()
    expected = dict.fromkeys(ids, 0)
    for user in users:
        for row in user["items"][: len(user["items"]) - user["held"]]:
            expected[ids[row]] += 1
    counts = pq.read_table(version / "counts").to_pandas().set_index("item_id")
    assert counts["count"].to_dict() == expected
    assert manifest.stats.train.events == sum(expected.values())
    assert manifest.stats.train.events < manifest.stats.prepare.events.count
    assert counts.log_p.between(-10, 0).all()
    assert counts.log_p.corr(counts["count"], "spearman") > 0.95
