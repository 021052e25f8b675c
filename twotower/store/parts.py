"""Reading the Parquet parts of a table that Spark wrote, from local disk and in row order."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def part_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!_.]*.parquet"))


def parts(folder: Path) -> Iterator[pq.ParquetFile]:
    for path in part_paths(folder):
        with pq.ParquetFile(path) as part:
            yield part


def batches(
    folder: Path, columns: list[str] | None = None, size: int = 32_768
) -> Iterator[pa.RecordBatch]:
    for part in parts(folder):
        yield from part.iter_batches(size, columns=columns)


def read_column(folder: Path, name: str) -> pa.ChunkedArray:
    return pa.concat_tables(part.read([name]) for part in parts(folder))[name]


def read_schema(folder: Path) -> pa.Schema:
    return next(part.schema_arrow for part in parts(folder))
