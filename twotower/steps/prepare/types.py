"""What a log with types has that the config does not name, and the reverse."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twotower.config.inputs import Events
from twotower.errors import InputError
from twotower.event_types import EventTypes

NAMED = 5


def unnamed_types(rows: DataFrame) -> dict[str, int]:
    """The commonest types that the config does not name, with their numbers of rows."""
    if "unnamed_type" not in rows.columns:
        return {}
    counts = rows.dropna(subset="unnamed_type").groupBy("unnamed_type").agg(F.sum("copies"))
    commonest = counts.orderBy(F.desc("sum(copies)"), "unnamed_type").head(NAMED)
    return {name[:60]: count for name, count in commonest}


def check_heaviest_type(rows: DataFrame, source: Events, unnamed: dict[str, int]) -> None:
    """Without it, the towers would learn to predict something else than was asked, or nothing."""
    types = EventTypes(source.types)
    codes = np.flatnonzero(types.is_heaviest).tolist()
    if not types or not rows.where(F.col("type").isin(codes)).isEmpty():
        return
    others = ", ".join(f'"{name}" ({count:,} rows)' for name, count in unnamed.items())
    found = f" The log has types that the config does not name: {others}." if others else ""
    raise InputError(
        f"{source.name}: no event has a {source.type} of {' or '.join(types.heaviest)}, the "
        f"heaviest type.{found}\n"
        "Check that [events] type names the right column, and types the values in it."
    )
