"""The item tower over the whole catalogue.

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
from twotower.store.records import Facts

BATCH = 8192


class Task(NamedTuple):
    file: Folder
    row_group: int
    name: str


def embed(run: Run, out: Folder) -> Facts:
    towers = run.part("towers")
    dim = read_architecture(towers.fetch()).dim
    return {"dim": dim} | embed_catalog(run.spark, towers, catalog_parts(run), out / "vectors")


def embed_catalog(spark: SparkSession, towers: Folder, catalog: Folder, out: Folder) -> Facts:
    digest = checksum(towers.fetch())
    tasks, rows = _tasks(catalog)
    work = partial(_embed_rows, towers, digest, out.make())
    spark.sparkContext.parallelize(tasks, len(tasks)).foreach(work)
    return {"rows": rows, "towers": digest}


def _tasks(parts: Folder) -> tuple[list[Task], int]:
    tasks, rows = [], 0
    for file in (parts / name for name in parts.files()):
        footer = pq.read_metadata(file.path, filesystem=file.filesystem)
        for group in range(footer.num_row_groups):
            if count := footer.row_group(group).num_rows:
                tasks.append(Task(file, group, f"{rows:012}.npy"))
                rows += count
    return tasks, rows


@lru_cache(maxsize=1)
def _encoder(towers: Folder, digest: str) -> ItemEncoder:
    """Spark reuses its Python workers, so each loads the weights once."""
    return ItemEncoder(towers.fetch())


def _embed_rows(towers: Folder, digest: str, out: Folder, task: Task) -> None:
    encoder = _encoder(towers, digest)
    with pq.ParquetFile(task.file.path, filesystem=task.file.filesystem) as file:
        batches = file.iter_batches(BATCH, [task.row_group], use_threads=False)
        vectors = np.concatenate([encoder.embed(batch).astype(np.float16) for batch in batches])
    save_array(out, task.name, vectors)


def save_array(folder: Folder, name: str, array: np.ndarray) -> None:
    with (folder / name).whole_file() as stream:
        np.save(stream, array)


def load_array(file: Folder) -> np.ndarray:
    if file.is_local:
        return np.load(file.path, mmap_mode="r")
    with file.filesystem.open_input_file(file.path) as stream:
        return np.load(stream)
