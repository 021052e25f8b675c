"""What the readers of all file formats take and give."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Part:
    """A file, or a stretch of a large one that a task can read by itself."""

    path: str
    size: int
    """In bytes."""
    span: range | None = None
    """The row groups of a Parquet file, or the bytes of a JSON Lines file. None for all."""
    first_line: int = 1
    max_rows: int | None = None
    """Set where only a sample is wanted."""
    copy_of: str | None = None
    """The name of the table that this file is a copy of. Messages give that in its place."""


@dataclass(frozen=True)
class Batch:
    """Some rows of one file, with their cells as the file stores them."""

    part: Part
    lines: np.ndarray
    """Each row's line in a text file, or its number in a Parquet file."""
    header: Sequence[str]
    """The names of all columns, wanted or not."""
    columns: dict[str, pa.Array]
    """The wanted columns, by the names that they were asked for."""
    unit: str = "line"
    strings: Collection[str] = ()
    """The columns stored as strings by a format that also has numbers, so "1.10" is meant."""
    json_numbers: Mapping[str, pa.Array] = field(default_factory=dict)
    """True in the rows where a column of JSON Lines has a number, and not a string."""
    semicolons: bool = False
    """Separated as spreadsheets do where the comma is the decimal mark."""

    def place(self, at: int) -> str:
        """A row, as messages name it. Those of a database's table have no numbers."""
        return self.part.copy_of or f"{self.part.path}, {self.unit} {self.lines[at]}"
