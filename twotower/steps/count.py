"""The count step: each item's events in training, and its chance of being in a batch."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import functions as F

from twotower.model.examples import REPLAY, Shape
from twotower.model.frequency import log_chance, tally
from twotower.run import VERSION, Run
from twotower.spark import read
from twotower.store.folder import Folder
from twotower.store.records import Facts


def sampling(run: Run) -> tuple[Shape, float, int]:
    """How tonight's training draws: its batches, the replayed share of users, and their seed."""
    facts = run.facts("prepare")
    shape = Shape.choose(facts["events"], facts["users"], facts["rows"])
    return shape, REPLAY if run.plan.parent else 1.0, int(run.plan.as_of.timestamp())


def count(run: Run, out: Folder) -> Facts:
    shape, replay, seed = sampling(run)
    rows = run.facts("prepare")["rows"]

    def tally_all(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (tally(batch, shape, replay, seed) for batch in batches)

    totals = (
        read(run.spark, run.part("sequences"))
        .select("key", "items", "times", "new", "held")
        .mapInArrow(tally_all, "row int, count long, reach long")
        .groupBy("row")
        .agg(F.sum("count").alias("count"), F.sum("reach").alias("reach"))
        .cache()
    )
    events, touched = totals.agg(F.sum("count"), F.count("row")).collect()[0]
    events = events or 0

    def add_log_p(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            log_p = log_chance(batch["reach"].to_numpy(), events, rows, shape)
            yield batch.drop_columns("reach").append_column("log_p", pa.array(log_p))

    (
        read(run.spark, run.part("catalog"))
        .join(totals, "row", "left")
        .select("key", "item_id", "count", "reach")
        .fillna(0)
        .mapInArrow(add_log_p, "key long, item_id string, count long, log_p double")
        .write.parquet((out / VERSION / "counts").spark)
    )
    totals.unpersist()
    return {"events": events, "items": touched}
