"""The Spark side of the encode step: find what the cache lacks, encode it, and join."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twotower.columns import InputColumn, Role, input_columns
from twotower.config.inputs import Catalog
from twotower.features.images import fetch_all, fingerprint, image_folder
from twotower.features.pretrained import ImageEncoder, TextEncoder
from twotower.spark import column, read
from twotower.store.checksums import digest
from twotower.store.folder import Folder
from twotower.version.spec import PinnedEncoder
from twotower.version.stats import EncoderStats, EncodeStats

CACHED = pa.schema({"digest": pa.string(), "vector": pa.list_(pa.float32())})
WORK = "encoded long, tokens long, seconds double"


class Work(NamedTuple):
    encoded: int
    tokens: int
    seconds: float


def encode_parts(
    spark: SparkSession,
    source: Catalog,
    encoders: dict[Role, PinnedEncoder],
    parts: Folder,
    out: Folder,
    cache: Folder,
) -> EncodeStats:
    """Copy the catalogue's `parts` to `out` in order, adding a column for each encoder."""
    catalog, work, items = read(spark, parts), {}, {}
    result, outputs = catalog, {kind: InputColumn(Role.ENCODED, kind).stored for kind in encoders}
    for kind, pinned in encoders.items():
        own_cache = cache / f"{kind}-{digest(pinned.revision)}"
        encoder = CachedEncoder(kind, pinned, image_folder(source.path), own_cache)
        contents = encoder.contents(catalog).cache()
        work[kind], items[kind] = encoder.fill_cache(contents), contents.count()
        vectors = contents.join(encoder.cached(spark), "digest").dropDuplicates(["row"])
        result = result.join(
            vectors.select("row", F.col("vector").alias(outputs[kind])), "row", "left"
        )
    result.orderBy("row").write.option("maxRecordsPerFile", 200_000).parquet(out.spark)
    written, stats = read(spark, out), {}
    for kind in encoders:
        without = written.where(F.col(outputs[kind]).isNull()).count()
        stats[kind.value] = EncoderStats(items=items[kind], without=without, **work[kind]._asdict())
    spark.catalog.clearCache()
    return EncodeStats(**stats)


def items_per_task(kind: Role) -> int:
    """The fewest items that repay loading the model once more."""
    return 2000 if kind is Role.TEXT else 100


@dataclass(frozen=True)
class CachedEncoder:
    """It holds only names and paths, so that Spark can send it to the executors."""

    kind: Role
    pinned: PinnedEncoder
    base: str
    cache: Folder

    def contents(self, catalog: DataFrame) -> DataFrame:
        """The items that have something to encode: row, source (text or location), digest."""
        columns = [column(each.stored) for each in input_columns(catalog.columns, self.kind)]
        sources = catalog.select("row", F.trim(F.concat_ws(" ", *columns)).alias("source"))
        sources = sources.where(F.col("source") != "")
        if self.kind is Role.TEXT:
            return sources.withColumn("digest", F.sha2("source", 256))
        return sources.mapInArrow(self._read_digests, "row int, source string, digest string")

    def cached(self, spark: SparkSession) -> DataFrame:
        if not self.cache.files():
            return spark.range(0).select(
                F.lit("").alias("digest"), F.lit(None).cast("array<float>").alias("vector")
            )
        return read(spark, self.cache)

    def fill_cache(self, contents: DataFrame) -> Work:
        spark = contents.sparkSession
        missing = contents.dropna().join(self.cached(spark), "digest", "anti")
        missing = missing.select("digest", "source").dropDuplicates(["digest"]).localCheckpoint()
        wanted = -(-missing.count() // items_per_task(self.kind))
        tasks = max(min(wanted, spark.sparkContext.defaultParallelism), wanted // 25)
        done = []
        if tasks:
            self.cache.make()
            ordered = missing.repartition(tasks, "digest").sortWithinPartitions("digest")
            done = ordered.mapInArrow(self._encode, WORK).collect()
        return Work(*(sum(row[name] for row in done) for name in Work._fields))

    def _read_digests(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            files = chain.from_iterable(fetch_all(batch["source"].to_pylist(), self.base))
            yield batch.append_column("digest", pa.array(map(fingerprint, files), pa.string()))

    def _encode(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            model = _load(self.kind, self.pinned.model, self.pinned.revision)
            sources, started = batch["source"].to_pylist(), time.perf_counter()
            if isinstance(model, TextEncoder):
                digests, (vectors, tokens) = batch["digest"].to_pylist(), model(sources)
            else:
                digests, vectors, tokens = [], [], 0
                for files in fetch_all(sources, self.base):
                    digests += map(fingerprint, files)  # anew: a file may have changed since
                    vectors += model(files)
            self._keep(digests, vectors)
            seconds = time.perf_counter() - started
            yield pa.record_batch(
                {"encoded": [len(batch)], "tokens": [tokens], "seconds": [seconds]}
            )

    def _keep(self, digests: list[str | None], vectors: list[np.ndarray | None]) -> None:
        with (self.cache / f"{uuid.uuid4().hex}.parquet").whole_file() as stream:
            pq.write_table(pa.table([digests, vectors], CACHED.names).cast(CACHED), stream)


@lru_cache(maxsize=1)
def _load(kind: Role, model: str, revision: str) -> TextEncoder | ImageEncoder:
    """Spark reuses its Python workers, so each loads the model once."""
    return TextEncoder(model, revision) if kind is Role.TEXT else ImageEncoder(model, revision)
