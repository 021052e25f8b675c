"""Where a delimited file's table starts, and what separates its fields."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Part
from twotower.tables.formats.text import read_blocks
from twotower.tables.limits import MAX_COLUMNS, MAX_LENGTH
from twotower.tables.names import normalise_name, quote

HEAD_LINES = 50
SEPARATORS = ["::", "\t", ";", ",", "|"]
"""In order of preference: a later one often stands inside the values of an earlier one."""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    skip: int
    """How many lines come before the first row."""
    head: list[list[str]]
    """The row that starts on each of the file's first lines."""

    @property
    def delimiter(self) -> str:
        return _delimiter(self.separator)

    @property
    def width(self) -> int:
        """The fields in a row. Some programs end the header, or every row, with a separator."""
        rows = filter(any, self.head[self.skip :])
        fitting = (r for r in rows if not any(r[len(self.names) :] + self.names[len(r) :]))
        counts = Counter(sorted(map(len, fitting)))
        return max(counts, key=counts.__getitem__, default=len(self.names))


def find_header(path: str, source: Source, expected: Collection[str]) -> Header:
    """The first row that holds the most of the expected names, at the separator that suits best."""
    _, block = next(read_blocks(Part(path, 0), source), (1, ""))
    lines = list(islice(io.StringIO(block), HEAD_LINES))
    if not any(map(str.strip, lines)):
        raise InputError(
            f"{path}: the file is empty, or its first {HEAD_LINES} lines are.\nCheck the input."
        )
    known = set(map(normalise_name, source.columns or expected))

    def likeness(row: list[str]) -> tuple[int, int]:
        """Where no name is known, a title or a note still has fewer cells than the table."""
        names = known.intersection(map(normalise_name, row[:MAX_COLUMNS]))
        return len(names), min(3, sum(map(bool, row)))

    def candidate(separator: str) -> tuple[tuple[int, ...], Header]:
        rows, ends = zip(*(row_at(lines, i, separator) for i in range(len(lines))), strict=True)
        at = max(range(len(rows)), key=lambda i: likeness(rows[i]))
        width = len(source.columns or rows[at])
        fitting = sum(len(row) >= width > 1 and not any(row[width:]) for row in rows)
        score = (0 if source.columns else likeness(rows[at])[0], fitting)
        return score, Header(separator, rows[at], ends[at], list(rows))

    present = [separator for separator in SEPARATORS if separator in "".join(lines)]
    separators = [source.separator] if source.separator else present or [","]
    found = max(map(candidate, separators), key=lambda pair: pair[0])[1]
    return _with_given_names(found, path, source) if source.columns else found


def _delimiter(separator: str) -> str:
    """Parsers split at one byte, so ASCII's unit separator takes the place of "::"."""
    return separator if len(separator.encode()) == 1 else "\x1f"


def row_at(lines: list[str], start: int, separator: str) -> tuple[list[str], int]:
    """The row that starts at this line, and where it ends: a quoted value may span lines."""
    delimiter = _delimiter(separator)
    csv.field_size_limit(MAX_LENGTH)
    delimited = (line.replace(separator, delimiter) for line in lines[start:])
    rows = csv.reader(delimited, delimiter=delimiter, skipinitialspace=separator != " ")
    try:
        cells = next(rows)
    except csv.Error:  # an overlong value, which is reported when the rows are read
        cells = []
    return [cell.replace(delimiter, separator).strip() for cell in cells], start + rows.line_num


def _with_given_names(found: Header, path: str, source: Source) -> Header:
    """The names in `columns`. A first row that spells them out is a header all the same."""
    names, first = source.columns or [], next(filter(any, found.head), [])
    if not any(len(row) >= len(names) and not any(row[len(names) :]) for row in found.head):
        raise InputError(
            f"{path}: `columns` has {len(names)} names, but split at {quote(found.separator)} the "
            f"first row has {len(first)} fields.\n"
            f"Correct `columns` or set `separator` in {source.section}."
        )
    written, given = ([normalise_name(name) for name in row if name] for row in (first, names))
    return replace(found, names=first) if written == given else replace(found, names=names, skip=0)
