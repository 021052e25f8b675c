"""What encoding and indexing today's catalogue would take, from a sample timed on the executors."""

import time
import uuid
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pyspark.sql import DataFrame, SparkSession

from twotower.columns import Role, input_columns
from twotower.config import Config
from twotower.errors import InputError
from twotower.features.tokens import words
from twotower.features.vocabulary import Vocabulary
from twotower.index.choose import choose
from twotower.model.architecture import default_dim
from twotower.model.item_tower import ItemFeatures, ItemTower
from twotower.spark import column, session, short_failures
from twotower.steps.embed import BATCH
from twotower.steps.encode import pin_encoders
from twotower.steps.encode.job import encode_parts, items_per_task
from twotower.steps.plan import input_files
from twotower.steps.prepare.inputs import read_catalog
from twotower.store.folder import Folder
from twotower.tables.files import newest_snapshot
from twotower.times import now
from twotower.version.catalog_writer import as_listed, write_catalog
from twotower.version.spec import PinnedEncoder

TOWER_SAMPLE = 12 * BATCH


@dataclass(frozen=True)
class Estimate:
    items: int
    cores: int
    tokens: int
    tokenizer: str | None
    """The text encoder whose tokens are counted. With none, they are words."""
    seconds: float
    seconds_by_part: dict[str, float]
    index: str
    dim: int
    index_bytes: int
    vector_bytes: int


def estimate(config: Config) -> Estimate:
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
            seconds, tokens = dict[str, float](), 0.0
            for kind in pins:
                pin = {kind: pins[kind]}
                seconds[kind], used = _encoder(config, catalog, items, pin, scratch / kind)
                tokens += used
            seconds["tower"], found = _tower(spark, sample, items, dim)
    finally:
        spark.catalog.clearCache()
        scratch.delete()
    return Estimate(
        items=items,
        cores=spark.sparkContext.defaultParallelism,
        tokens=round(tokens if Role.TEXT in pins else found),
        tokenizer=config.model.text_encoder,
        seconds=round(sum(seconds.values()), 3),
        seconds_by_part={name: round(value, 3) for name, value in seconds.items()},
        index=shape.kind,
        dim=dim,
        index_bytes=shape.bytes,
        vector_bytes=2 * dim * items,
    )


def _sample(catalog: DataFrame, items: int, size: int, folder: Folder) -> Folder:
    some = catalog.sample(fraction=min(1.0, size / items), seed=0)
    write_catalog(as_listed(some), folder)
    return folder


def _encoder(
    config: Config, catalog: DataFrame, items: int, pin: dict[Role, PinnedEncoder], scratch: Folder
) -> tuple[float, float]:
    """The seconds and tokens of one pretrained encoder, which reads equal contents once."""
    spark, (kind,) = catalog.sparkSession, pin
    cores = spark.sparkContext.defaultParallelism
    per_task = items_per_task(kind)
    names = [each.stored for each in input_columns(catalog.columns, kind)]
    distinct = catalog.select(*map(column, names)).distinct().count()
    sample = _sample(catalog, items, per_task * cores, scratch / "sample")
    started = time.monotonic()
    assert config.catalog
    done = encode_parts(spark, config.catalog, pin, sample, scratch / "out", scratch / "cache")
    stats = getattr(done, kind)
    tasks = max(1, min(cores, -(-stats.encoded // per_task)))
    scale = distinct / max(1, stats.encoded)
    return time.monotonic() - started + (scale - 1) * stats.seconds / tasks, scale * stats.tokens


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
    texts = input_columns(whole.schema.names, Role.TEXT)
    count = sum(len(words(whole[each.stored]).keys) for each in texts)
    features = ItemFeatures(Vocabulary.fit(whole), whole["key"].to_numpy(), {})
    tower, fitted = ItemTower(features, dim - 1).eval(), time.monotonic()
    with pq.ParquetFile(part.path, filesystem=part.filesystem) as file, torch.inference_mode():
        for batch in file.iter_batches(BATCH, use_threads=False):
            bags, vectors = features(batch)
            tower(bags, torch.from_numpy(vectors)).half()
    return len(table), count, time.monotonic() - fitted, fitted - started
