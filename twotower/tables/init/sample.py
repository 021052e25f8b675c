"""The first rows of a source, read as a run would read them."""

import re
from collections.abc import Collection, Sequence
from functools import cache

import pyarrow as pa

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.files import list_files, newest_snapshot
from twotower.tables.formats import delimited, format_of, read_batches
from twotower.tables.formats.header import Header, find_header
from twotower.tables.inference import DATES, NUMBERS, ColumnProfile, ValuePattern, profile
from twotower.tables.names import normalise_name
from twotower.tables.partitions import partition_values
from twotower.tables.values import as_text
from twotower.times import now

ROWS = 500_000
FILES = 100
EXAMPLES = 1000


class Sample:
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        """`expected` are names that a header is likely to hold."""
        files = list_files(source, newest_snapshot(source) or now())[:FILES]
        self.source, self.folders = source, set(partition_values(files[0].path))
        self.unnamed: list[str] = []  # what the columns of a file with no header are called for now
        if format_of(files[0].path) is delimited:
            header = find_header(files[0].path, source, expected)
            if _is_data(header, expected):
                self.unnamed = [f"column_{i + 1}" for i in range(len(header.names))]
                found = {"columns": self.unnamed, "separator": header.separator}
                self.source = source.model_copy(update=found)
        self.batches, self.rows = list[Batch](), 0
        parts = (Part(file.path, file.size, max_rows=ROWS) for file in files)
        for batch in (b for part in parts for b in read_batches(part, self.source, expected, True)):
            self.batches.append(batch)
            self.rows += len(batch.lines)
            if self.rows >= ROWS:
                break
        if not self.rows:
            raise InputError(f"{source.name}: there are no rows in it.\nCheck the input.")
        # A folder that the path spells out is the same for every row.
        fixed = partition_values(f"{source.path}/")
        names = dict.fromkeys(name for batch in self.batches for name in batch.header)
        self.names = [name for name in names if name and name not in fixed]
        self.text, self.profile = cache(self._text), cache(self._profile)

    def stored(self, name: str) -> list[pa.Array]:
        """The column's batches. One of a type that no run can use is null."""
        return [batch.columns.get(name, pa.nulls(len(batch.lines))) for batch in self.batches]

    def examples(self, name: str) -> list[str]:
        """Some values from all over the sample."""
        present = self.text(name).drop_null()
        return list(present[:: len(present) // EXAMPLES + 1].to_pylist())

    def _text(self, name: str) -> pa.Array:
        return pa.concat_arrays(list(map(as_text, self.stored(name))))

    def _profile(self, name: str) -> ColumnProfile:
        total = ColumnProfile()
        for batch, cells in zip(self.batches, self.stored(name), strict=True):
            total.add(profile(cells, name in batch.strings))
        return total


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
