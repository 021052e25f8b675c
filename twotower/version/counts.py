"""The `counts` table: one row for each catalogue row, in no order.

    key       int64    the hash of item_id
    item_id   string
    count     int64    the item's events among those that training reads, if their weight is over 0
    log_p     double   the log of its chance of being among a batch's negatives

Spark writes it. Reading needs only Arrow.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from twotower.arrays import find
from twotower.store.folder import Folder
from twotower.store.parts import batches

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SCHEMA = pa.schema(
    {"key": pa.int64(), "item_id": pa.string(), "count": pa.int64(), "log_p": pa.float64()}
)


def write_counts(counts: "DataFrame", folder: Folder) -> None:
    from pyspark.sql.pandas.types import from_arrow_schema

    counts.to(from_arrow_schema(SCHEMA)).write.parquet(folder.spark)


def read_log_p(folder: Path, keys: np.ndarray) -> np.ndarray:
    """log_p in the order of the catalogue's sorted `keys`."""
    log_p = np.zeros(len(keys), np.float32)
    for batch in batches(folder, ["key", "log_p"]):
        log_p[find(keys, batch["key"].to_numpy())] = batch["log_p"].to_numpy()
    return log_p
