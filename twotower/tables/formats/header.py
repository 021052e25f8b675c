"""Where a delimited file's table starts, and what separates its fields."""

import csv
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Part
from twotower.tables.formats.text import read_blocks
from twotower.tables.limits import MAX_COLUMNS, MAX_LENGTH
from twotower.tables.names import plain, quote

HEAD_LINES = 50
SEPARATORS = ["::", "\t", ";", ",", "|"]
"""In order of preference: a later one often stands inside the values of an earlier one."""
DELIMITER = "\ufdd0"
"""Replaces a separator such as "::" for the csv module, which splits at one character.

Unicode sets this code point aside for a program's own use, so no text holds it.
"""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    """One for each field of a row."""
    skip: int
    """How many lines come before the first row."""
    head: list[list[str]]
    """The row that starts on each of the file's first lines."""


def csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if len(separator) > 1:
        lines = (line.replace(separator, DELIMITER) for line in lines)
    csv.field_size_limit(MAX_LENGTH)
    delimiter = DELIMITER if len(separator) > 1 else separator
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=separator != " ", strict=strict)


def find_header(path: str, source: Source, expected: Collection[str]) -> Header:
    """The first row that holds the most of the expected names, at the separator that suits best."""
    _, block = next(read_blocks(Part(path, 0), source), (1, ""))
    lines = list(islice(io.StringIO(block), HEAD_LINES))
    if not any(map(str.strip, lines)):
        raise InputError(
            f"{path}: the file is empty, or its first {HEAD_LINES} lines are.\nCheck the input."
        )
    known = set(map(plain, source.columns or expected))

    def likeness(row: list[str]) -> tuple[int, int]:
        """Where no name is known, a title or a note still has fewer cells than the table."""
        return len(known.intersection(map(plain, row[:MAX_COLUMNS]))), min(3, sum(map(bool, row)))

    def candidate(separator: str) -> tuple[tuple[int, ...], Header]:
        rows, ends = zip(*(_row_at(lines, i, separator) for i in range(len(lines))), strict=True)
        at = max(range(len(rows)), key=lambda i: likeness(rows[i]))
        width = len(source.columns or rows[at])
        fitting = sum(len(row) >= width > 1 and not any(row[width:]) for row in rows)
        score = (0 if source.columns else likeness(rows[at])[0], fitting)
        return score, Header(separator, rows[at], ends[at], list(rows))

    present = [separator for separator in SEPARATORS if separator in "".join(lines)]
    separators = [source.separator] if source.separator else present or [","]
    found = max(map(candidate, separators), key=lambda pair: pair[0])[1]
    names, skip = _given_names(found, path, source) if source.columns else (found.names, found.skip)
    # Some programs end the header, or each row, with one more separator.
    first = next(filter(any, found.head[skip:]), names)
    if not any(first[len(names) :]) and not any(names[len(first) :]):
        names = (names + [""] * len(first))[: len(first)]
    return Header(found.separator, names, skip, found.head)


def _row_at(lines: list[str], start: int, separator: str) -> tuple[list[str], int]:
    """The row that starts at this line, and where it ends: a quoted value may span lines."""
    reader = csv_reader(lines[start:], separator)
    try:
        cells = next(reader)
    except csv.Error:  # an overlong value, which is reported when the rows are read
        cells = []
    return [cell.replace(DELIMITER, separator).strip() for cell in cells], start + reader.line_num


def _given_names(found: Header, path: str, source: Source) -> tuple[list[str], int]:
    """The names in `columns`. A first row that spells them out is a header all the same."""
    names, first = source.columns or [], next(filter(any, found.head), [])
    if not any(len(row) >= len(names) and not any(row[len(names) :]) for row in found.head):
        raise InputError(
            f"{path}: `columns` has {len(names)} names, but split at {quote(found.separator)} the "
            f"first row has {len(first)} fields.\n"
            f"Correct `columns` or set `separator` in {source.section}."
        )
    is_header = [plain(name) for name in first if name] == [plain(name) for name in names if name]
    return (first, found.skip) if is_header else (names, 0)
