"""What the readers of all file formats take and give."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Flaw(NamedTuple):
    """One thing that is wrong with some rows. It stops a run only if the run needs those rows."""

    rows: np.ndarray
    """True for each row that has it."""
    explain: Callable[[int], str]
    """What the message says after the place of such a row."""


@dataclass(frozen=True)
class Batch:
    """Some rows of one file, with their cells as the file stores them."""

    file: str
    lines: np.ndarray
    """Each row's line in a text file, or its number in a Parquet file."""
    header: Sequence[str]
    """The names of all columns, wanted or not."""
    columns: dict[str, pa.Array]
    """The wanted columns, by the names that they were asked for."""
    unit: str = "line"
    flaws: Sequence[Flaw] = ()
    strings: Collection[str] = ()
    """The columns stored as strings by a format that also has numbers, so "1.10" is meant."""
    semicolons: bool = False
    """Separated as spreadsheets do where the comma is the decimal mark."""


def place(file: str, unit: str, line: int) -> str:
    """A row, as messages name it. Those of a database's table have no numbers, and so no unit."""
    return f"{file}, {unit} {line}" if unit else file
