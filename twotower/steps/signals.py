"""What ranking, diversity and reasons look up by row. The index step writes it each time."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from twotower.config import Settings
from twotower.serving.activity import write_activity
from twotower.serving.labels import labelled, write_labels


def write_signals(
    folder: Path, catalog: list[Path], sequences: list[Path], settings: Settings
) -> None:
    columns = (
        pa.concat_tables(pq.ParquetFile(part).read([name]) for part in catalog)[name]
        for name in labelled(settings).values()
    )
    write_labels(folder, columns)
    if settings.rank:
        write_activity(folder, sequences)
