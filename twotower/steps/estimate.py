"""What encoding and indexing today's catalogue would take, from a sample timed on the executors."""

import time
import uuid
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pyspark.sql import DataFrame, SparkSession

from twotower.config import Config
from twotower.errors import InputError
from twotower.features.tokens import words
from twotower.features.vocabulary import Vocabulary
from twotower.index.choose import choose
from twotower.model.item_tower import ItemFeatures, ItemTower
from twotower.model.job import default_dim
from twotower.spark import column, session, short_failures
from twotower.steps.embed import BATCH
from twotower.steps.encode import pin_encoders
from twotower.steps.encoding import PER_TASK, encode_parts
from twotower.steps.plan import input_files
from twotower.steps.prepare.catalog import as_listed, write_catalog
from twotower.steps.prepare.inputs import read_catalog
from twotower.store.folder import Folder
from twotower.store.records import Facts
from twotower.tables.files import newest_snapshot
from twotower.times import now

TOWER_SAMPLE = 12 * BATCH


def estimate(config: Config) -> Facts:
    """As if nothing were cached. It changes neither the store nor the encoders' cache."""
    if not config.catalog:
        raise InputError("An estimate is of the catalogue, and the config has no [catalog].")
    files = input_files(config, config.catalog, newest_snapshot(config.catalog) or now())
    pins, spark = pin_encoders(config), session(config.spark, sum(file.size for file in files))
    scratch = Folder(config.workdir) / f"estimate-{uuid.uuid4().hex[:8]}"
    try:
        with short_failures("estimate"):
            catalog = read_catalog(spark, config.catalog, files, scratch / "read", {})
            items = catalog.count()
            dim = config.model.dim or default_dim(items)
            shape = choose(items, dim, config.index)
            sample = _sample(catalog, items, TOWER_SAMPLE, scratch / "tower")
            seconds, tokens = {}, 0.0
            for kind in pins:
                pin = {kind: pins[kind]}
                seconds[kind], used = _encoder(config, catalog, items, pin, scratch / kind)
                tokens += used
            seconds["tower"], found = _tower(spark, sample, items, dim)
    finally:
        spark.catalog.clearCache()
        scratch.delete()
    return {
        "items": items,
        "cores": spark.sparkContext.defaultParallelism,
        "tokens": round(tokens if "text" in pins else found),
        "tokenizer": config.model.text_encoder,
        "seconds": round(sum(seconds.values()), 1),
        "seconds_by_part": {name: round(value, 1) for name, value in seconds.items()},
        "index": shape.kind,
        "dim": dim,
        "index_bytes": shape.bytes,
        "vector_bytes": 2 * dim * items,
    }


def _sample(catalog: DataFrame, items: int, size: int, folder: Folder) -> Folder:
    some = catalog.sample(fraction=min(1.0, size / items), seed=0)
    write_catalog(as_listed(some), folder)
    return folder


def _encoder(
    config: Config, catalog: DataFrame, items: int, pin: dict[str, str], scratch: Folder
) -> tuple[float, float]:
    """The seconds and tokens of one pretrained encoder, which reads equal contents once."""
    spark, (kind,) = catalog.sparkSession, pin
    cores = spark.sparkContext.defaultParallelism
    per_task = PER_TASK if kind == "text" else PER_TASK // 20
    names = [name for name in catalog.columns if name.startswith(f"{kind}:")]
    distinct = catalog.select(*map(column, names)).distinct().count()
    sample = _sample(catalog, items, per_task * cores, scratch / "sample")
    started = time.monotonic()
    facts = encode_parts(spark, config, pin, sample, scratch / "out", scratch / "cache")[kind]
    tasks = max(1, min(cores, -(-facts["encoded"] // per_task)))
    more = distinct / max(1, facts["encoded"]) - 1
    return time.monotonic() - started + more * facts["seconds"] / tasks, (1 + more) * facts[
        "tokens"
    ]


def _tower(spark: SparkSession, sample: Folder, items: int, dim: int) -> tuple[float, float]:
    """The seconds of the embed step, and the words that the item tower reads."""
    parts = [sample / name for name in sample.files()]
    started = time.monotonic()
    timed = (
        spark.sparkContext.parallelize(parts, len(parts)).map(partial(_time_tower, dim)).collect()
    )
    rows, count, seconds, fitting = (sum(values) for values in zip(*timed, strict=True))
    cores = min(len(parts), spark.sparkContext.defaultParallelism)
    elapsed = time.monotonic() - started - fitting / cores
    return elapsed + (items / rows - 1) * seconds / cores, count * items / rows


def _time_tower(dim: int, part: Folder) -> tuple[int, int, float, float]:
    """An untrained tower takes as long as a trained one."""
    started = time.monotonic()
    table = pq.read_table(part.path, filesystem=part.filesystem)
    if not len(table):
        return 0, 0, 0.0, 0.0
    whole = pa.concat_batches(table.to_batches())
    count = sum(len(words(whole[n]).keys) for n in whole.schema.names if n.startswith("text:"))
    features = ItemFeatures(Vocabulary.fit(whole), whole["key"].to_numpy(), {})
    tower, fitted = ItemTower(features, dim - 1).eval(), time.monotonic()
    with pq.ParquetFile(part.path, filesystem=part.filesystem) as file, torch.inference_mode():
        for batch in file.iter_batches(BATCH, use_threads=False):
            bags, vectors = features(batch)
            tower(bags, torch.from_numpy(vectors)).half()
    return len(table), count, time.monotonic() - fitted, fitted - started
