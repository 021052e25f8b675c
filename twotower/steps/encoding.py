"""The Spark side of the encode step: find what the cache lacks, encode it, and join."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twotower.config import Settings
from twotower.features.images import fetch_all, fingerprint
from twotower.features.pretrained import ImageEncoder, TextEncoder
from twotower.spark import column, read
from twotower.store.checksums import digest
from twotower.store.folder import Folder
from twotower.store.records import Facts

CACHED = pa.schema({"digest": pa.string(), "vector": pa.list_(pa.float32())})
WORK = "encoded long, tokens long, seconds double"
PER_TASK = 2000  # the fewest items that repay loading the model once more


def encode_parts(
    spark: SparkSession,
    settings: Settings,
    pins: dict[str, str],
    parts: Folder,
    out: Folder,
    cache: Folder,
) -> Facts:
    """Copy the catalogue's `parts` to `out` in order, adding an `encoded:KIND` column each."""
    assert settings.catalog
    catalog, facts = read(spark, parts), {}
    result = catalog
    for kind, revision in pins.items():
        model = getattr(settings.model, f"{kind}_encoder")
        base = _folder_of(settings.catalog.path or "")
        encoder = Encoder(kind, model, revision, base, cache / f"{kind}-{digest(revision)}")
        contents = encoder.contents(catalog).cache()
        facts[kind] = encoder.fill_cache(contents) | {"items": contents.count()}
        vectors = contents.join(encoder.cached(spark), "digest").dropDuplicates(["row"])
        result = result.join(
            vectors.select("row", F.col("vector").alias(f"encoded:{kind}")), "row", "left"
        )
    result.orderBy("row").write.option("maxRecordsPerFile", 200_000).parquet(out.spark)
    written = read(spark, out)
    for kind in pins:
        facts[kind]["without"] = written.where(F.col(f"encoded:{kind}").isNull()).count()
    spark.catalog.clearCache()
    return facts


def _folder_of(path: str) -> str:
    """Where relative image paths start: at the catalogue, above any pattern in its path."""
    fixed = path.split("*")[0].split("{")[0]
    return fixed.rpartition("/")[0]


@dataclass(frozen=True)
class Encoder:
    """It holds only names and paths, so that Spark can send it to the executors."""

    kind: str
    model: str
    revision: str
    base: str
    cache: Folder

    def contents(self, catalog: DataFrame) -> DataFrame:
        """The items that have something to encode: row, source (text or location), digest."""
        columns = [column(name) for name in catalog.columns if name.startswith(f"{self.kind}:")]
        sources = catalog.select("row", F.trim(F.concat_ws(" ", *columns)).alias("source"))
        sources = sources.where(F.col("source") != "")
        if self.kind == "text":
            return sources.withColumn("digest", F.sha2("source", 256))
        return sources.mapInArrow(self._read_digests, "row int, source string, digest string")

    def cached(self, spark: SparkSession) -> DataFrame:
        if not self.cache.files():
            return spark.range(0).select(
                F.lit("").alias("digest"), F.lit(None).cast("array<float>").alias("vector")
            )
        return read(spark, self.cache)

    def fill_cache(self, contents: DataFrame) -> Facts:
        spark = contents.sparkSession
        missing = contents.dropna().join(self.cached(spark), "digest", "anti")
        missing = missing.select("digest", "source").dropDuplicates(["digest"]).localCheckpoint()
        wanted = -(-missing.count() // (PER_TASK if self.kind == "text" else PER_TASK // 20))
        tasks = max(min(wanted, spark.sparkContext.defaultParallelism), wanted // 25)
        done = []
        if tasks:
            self.cache.make()
            ordered = missing.repartition(tasks, "digest").sortWithinPartitions("digest")
            done = ordered.mapInArrow(self._encode, WORK).collect()
        return {name: sum(row[name] for row in done) for name in ("encoded", "tokens", "seconds")}

    def _read_digests(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            files = chain.from_iterable(fetch_all(batch["source"].to_pylist(), self.base))
            yield batch.append_column("digest", pa.array(map(fingerprint, files), pa.string()))

    def _encode(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            model = _load(self.kind, self.model, self.revision)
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
def _load(kind: str, model: str, revision: str) -> TextEncoder | ImageEncoder:
    """Spark reuses its Python workers, so each loads the model once."""
    return TextEncoder(model, revision) if kind == "text" else ImageEncoder(model, revision)
