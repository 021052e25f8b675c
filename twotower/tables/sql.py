"""DuckDB's parsers, for the text that Arrow has none for: JSON of mixed types, and strptime."""

from functools import cache
from typing import Any

import pyarrow as pa


def select(expression: str, texts: pa.Array, **parameters: object) -> pa.Array:
    """The SQL expression's value for each `text`. What a user wrote goes in `parameters`."""
    with _database().cursor() as cursor:  # a cursor of its own makes this safe in any thread
        cursor.register("cells", pa.table({"text": texts}))
        result = cursor.sql(f"SELECT {expression} FROM cells", params=parameters)
        return result.to_arrow_table().column(0).combine_chunks()


@cache
def _database() -> Any:
    import duckdb  # most input never needs it

    closed = {"autoinstall_known_extensions": False, "enable_external_access": False}
    database = duckdb.connect(config={**closed, "threads": 1})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database
