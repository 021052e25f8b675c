"""The embed step: the item tower over the whole catalogue.

Each task reads a row group and writes its vectors itself, so no row passes through the JVM.
A task's file is named for its first row and appears whole: a retry only replaces it.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from twotower.model.architecture import read_architecture
from twotower.model.towers import ItemEncoder
from twotower.run import Run
from twotower.steps.encode import catalog_parts
from twotower.store.checksums import checksum
from twotower.store.folder import Folder
from twotower.version import files
from twotower.version.stats import EmbedStats

BATCH = 8192


class RowGroup(NamedTuple):
    file: Folder
    number: int
    output: str
    """The name of the file of its vectors."""


def embed(run: Run, out: Folder) -> EmbedStats:
    return embed_catalog(run.spark, run.part(files.TOWERS), catalog_parts(run), out / "vectors")


def embed_catalog(spark: SparkSession, towers: Folder, catalog: Folder, out: Folder) -> EmbedStats:
    digest = checksum(towers.fetch())
    groups, rows = _groups(catalog)
    work = partial(_embed_rows, towers, digest, rows, out.make())
    spark.sparkContext.parallelize(groups, len(groups)).foreach(work)
    return EmbedStats(rows=rows, dim=read_architecture(towers.fetch()).dim, towers=digest)


def _groups(parts: Folder) -> tuple[list[RowGroup], int]:
    groups, rows = [], 0
    for file in (parts / name for name in parts.files()):
        footer = pq.read_metadata(file.path, filesystem=file.filesystem)
        for group in range(footer.num_row_groups):
            if count := footer.row_group(group).num_rows:
                groups.append(RowGroup(file, group, f"{rows:012}.npy"))
                rows += count
    return groups, rows


@lru_cache(maxsize=1)
def _encoder(towers: Folder, digest: str, rows: int) -> ItemEncoder:
    """Spark reuses its Python workers, so each loads the weights once."""
    return ItemEncoder(towers.fetch(), rows=rows)


def _embed_rows(towers: Folder, digest: str, rows: int, out: Folder, group: RowGroup) -> None:
    encoder = _encoder(towers, digest, rows)
    with pq.ParquetFile(group.file.path, filesystem=group.file.filesystem) as file:
        batches = file.iter_batches(BATCH, [group.number], use_threads=False)
        vectors = np.concatenate([encoder.embed(batch).astype(np.float16) for batch in batches])
    save_array(out, group.output, vectors)


def save_array(folder: Folder, name: str, array: np.ndarray) -> None:
    with (folder / name).whole_file() as stream:
        np.save(stream, array)


def load_array(file: Folder) -> np.ndarray:
    if file.is_local:
        return np.load(file.path, mmap_mode="r")
    with file.filesystem.open_input_file(file.path) as stream:
        return np.load(stream)
