"""Tables are stored in the order of their keys. A key is the 64-bit hash of an id.

A reader then finds an id by binary search, and parts are of even size with no pass to sample them.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

BITS = 12
BUCKETS = 1 << BITS


def key_of(id_column: str) -> Column:
    return F.xxhash64(id_column)


def bucket() -> Column:
    """The key's leading bits, from 0 up in the order of the keys."""
    return F.shiftright("key", 64 - BITS) + BUCKETS // 2


def part_count(table: DataFrame, size: int, part_size: int) -> int:
    """Parts of a bounded size, and enough of them to keep every core busy."""
    cores = table.sparkSession.sparkContext.defaultParallelism
    return min(BUCKETS, cores * (size // (part_size * cores) + 1))


def in_key_order(table: DataFrame, id_column: str, parts: int) -> DataFrame:
    """Bucket b goes to part `b * parts // BUCKETS`."""
    part = F.shiftright(bucket() * parts, BITS).cast("int")
    return table.repartitionById(parts, part).sortWithinPartitions("key", id_column)
