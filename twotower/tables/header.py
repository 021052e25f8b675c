"""Where a delimited file's table starts, and how its lines are split."""

import csv
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.names import plain, quote
from twotower.tables.text import open_text, to_utf8

HEAD = 50
"""The header is looked for in this many lines."""
STAND_IN = "\x1f"
"""Takes the place of a separator such as "::", since the parsers split at one byte."""
SEPARATORS = [STAND_IN, "\t", ";", ",", "|"]


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    """One for each field of a row."""
    skip: int
    """How many lines come before the first row."""


def find_header(path: str, source: Source, expected: Collection[str]) -> Header:
    """The header is the first line that holds the most of the expected names."""
    with open_text(path, source) as stream:
        text = "".join(islice(stream, HEAD)).removeprefix("\ufeff")
    to_utf8(text, path, 1, source)
    lines = text.split("\n")
    if not text.strip():
        raise InputError(f"{path}: the file is empty.\nCheck the export.")
    if source.columns:
        separator = source.separator or sniff(lines)
        _check_width(path, source, lines, separator)
        names, skip = source.columns, 0
    else:
        wanted = set(map(plain, expected))
        separators = [source.separator or sniff([line]) for line in lines]
        rows = list(map(split, lines, separators))
        at = max(range(len(rows)), key=lambda i: _likeness(rows[i], wanted))
        separator, names, skip = separators[at], rows[at], at + 1
    # Some exports end the header, or each row, with one more separator.
    first = next((split(line, separator) for line in lines[skip:] if line.strip()), names)
    if not any(first[len(names) :]) and not any(names[len(first) :]):
        names = (names + [""] * len(first))[: len(first)]
    return Header(separator, names, skip)


def sniff(lines: list[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = SEPARATORS
    sample = "\n".join(line[:2000] for line in lines).replace("::", STAND_IN)
    try:
        return sniffer.sniff(sample, "".join(SEPARATORS)).delimiter.replace(STAND_IN, "::")
    except csv.Error:
        return ","  # as for a single column


def one_byte(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else STAND_IN


def split(line: str, separator: str) -> list[str]:
    mark = one_byte(separator)
    short = line[: csv.field_size_limit()].replace(separator, mark)
    cells = next(csv.reader([short], delimiter=mark, skipinitialspace=True), [])
    return [cell.replace(mark, separator).strip() for cell in cells]


def _likeness(row: list[str], wanted: set[str]) -> tuple[int, int]:
    """Where no name is known, a title or a note still has fewer cells than the table."""
    return len(wanted & set(map(plain, row))), min(3, sum(map(bool, row)))


def _check_width(path: str, source: Source, lines: list[str], separator: str) -> None:
    count = len(source.columns or ())
    rows = [split(line, separator) for line in lines if line.strip()]
    if not any(len(row) >= count and not any(row[count:]) for row in rows):
        raise InputError(
            f"{path}: `columns` has {count} names, but split at {quote(separator)} the first row "
            f"has {len(rows[0])} fields.\nCorrect `columns` or set `separator` in {source.section}."
        )
