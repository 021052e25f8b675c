"""The first rows of a source, read as a run would read them."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

import pyarrow as pa

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.files import list_files, newest_snapshot
from twotower.tables.formats import delimited, format_of, read_batches
from twotower.tables.formats.header import Header, find_header
from twotower.tables.inference import DATES, NUMBERS, ColumnProfile, ValuePattern, profile
from twotower.tables.names import normalise_name, partition_values, quote
from twotower.tables.values import as_text
from twotower.times import now

ROWS = 500_000
FILES = 100
EXAMPLES = 1000


class Column:
    """A column of a sample. One of a type that no run can use has no values."""

    def __init__(self, name: str, batches: Sequence[Batch]) -> None:
        self.name, self._is_strings = name, any(name in batch.strings for batch in batches)
        self._cells = [batch.columns.get(name, pa.nulls(len(batch.lines))) for batch in batches]
        self.text = pa.concat_arrays(list(map(as_text, self._cells)))
        present = self.text.drop_null()
        self.examples: list[str] = present[:: len(present) // EXAMPLES + 1].to_pylist()
        self.quoted_example = quote(next(iter(self.examples), ""))

    @cached_property
    def profile(self) -> ColumnProfile:
        total = ColumnProfile()
        for cells in self._cells:
            total.add(profile(cells, self._is_strings))
        return total


class Sample:
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        """`expected` are names that a header is likely to hold."""
        files = list_files(source, newest_snapshot(source) or now())[:FILES]
        if format_of(files[0].path) is delimited:
            header = find_header(files[0].path, source, expected)
            if _is_data(header, expected):
                numbered = [f"column_{i + 1}" for i in range(len(header.names))]
                found = {"columns": numbered, "separator": header.separator}
                source = source.model_copy(update=found)
        self.source, self.rows, batches = source, 0, list[Batch]()
        parts = (Part(file.path, file.size, max_rows=ROWS) for file in files)
        for batch in (b for part in parts for b in read_batches(part, source, expected, True)):
            batches.append(batch)
            self.rows += len(batch.lines)
            if self.rows >= ROWS:
                break
        if not self.rows:
            raise InputError(f"{source.name}: there are no rows in it.\nCheck the input.")
        self.folders, self.semicolons = partition_values(files[0].path), batches[0].semicolons
        # A folder that the path spells out is the same for every row.
        fixed = partition_values(f"{source.path}/")
        names = dict.fromkeys(name for batch in batches for name in batch.header)
        self.columns = [Column(name, batches) for name in names if name and name not in fixed]
        self.unnamed = self.columns[: len(source.columns or ())]
        """The columns of a file with no header."""


def _is_data(header: Header, expected: Collection[str]) -> bool:
    """Whether the likeliest header is a row like the others. "Book" or "Time" may be a value."""
    names, rows = header.names, header.head
    others = [row for row in rows if row[: len(names)] != names and len(row) >= len(names)]

    def is_value(at: int) -> bool:
        shape, *shapes = (re.sub(r"\d+", "0", row[at]) for row in (names, *others))
        patterns = profile(pa.array([names[at]])).patterns
        return shape in shapes or not {*NUMBERS, *DATES, ValuePattern.CODE}.isdisjoint(patterns)

    values = {normalise_name(name) for at, name in enumerate(names[:100]) if name and is_value(at)}
    known = set(map(normalise_name, names)) & set(map(normalise_name, expected)) - values
    if len(known) > 1 or any(name.endswith("id") for name in known):
        return False
    return bool(values) or (rows[0] in others and all(rows[0][: len(names)]))
