"""Where a delimited file's table starts, and how its lines are split."""

import csv
import io
import re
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


def first_rows(path: str, source: Source) -> list[str]:
    """The text of each, before the separator is known. A quoted line break ends no row."""
    with open_text(path, source) as stream:
        text = "".join(islice(stream, HEAD)).removeprefix("\ufeff")
    to_utf8(text, path, 1, source)
    if not text.strip():
        raise InputError(f"{path}: the file is empty.\nCheck the export.")
    marks = re.escape(source.separator or "".join(SEPARATORS) + ":")
    value = rf'(?: *"(?:[^"]++|"")*+" *(?![^{marks}\n])|[^{marks}\n]*+)'
    return re.findall(rf"({value}(?:[{marks}]{value})*+)\n", text + "\n")


def find_header(path: str, source: Source, expected: Collection[str]) -> Header:
    """The header is the first row that holds the most of the expected names."""
    texts = first_rows(path, source)
    if source.columns:
        separator = source.separator or sniff(texts)
        rows = [split(text, separator) for text in texts]
        _check_width(path, source, [row for row in rows if row], separator)
        at = next((i for i, row in enumerate(rows) if any(row)), 0)
        is_header = _spelled(rows[at]) == _spelled(source.columns)
        names, above = (rows[at], at + 1) if is_header else (source.columns, 0)
    else:
        wanted = set(map(plain, expected))
        separators = [source.separator or sniff([text]) for text in texts]
        rows = list(map(split, texts, separators))
        at = max(range(len(rows)), key=lambda i: _likeness(rows[i], wanted))
        separator, names, above = separators[at], rows[at], at + 1
    # Some exports end the header, or each row, with one more separator.
    first = next((split(text, separator) for text in texts[above:] if text.strip()), names)
    if not any(first[len(names) :]) and not any(names[len(first) :]):
        names = (names + [""] * len(first))[: len(first)]
    return Header(separator, names, sum(text.count("\n") + 1 for text in texts[:above]))


def sniff(rows: list[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = SEPARATORS
    sample = "\n".join(row[:2000].replace("\n", " ") for row in rows).replace("::", STAND_IN)
    try:
        return sniffer.sniff(sample, "".join(SEPARATORS)).delimiter.replace(STAND_IN, "::")
    except csv.Error:
        return ","  # as for a single column


def one_byte(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else STAND_IN


def split(line: str, separator: str) -> list[str]:
    mark = one_byte(separator)
    short = line[: csv.field_size_limit()].replace(separator, mark)
    cells = next(csv.reader(io.StringIO(short), delimiter=mark, skipinitialspace=True), [])
    return [cell.replace(mark, separator).strip() for cell in cells]


def _spelled(names: list[str]) -> list[str]:
    return [plain(name) for name in names if name]


def _likeness(row: list[str], wanted: set[str]) -> tuple[int, int]:
    """Where no name is known, a title or a note still has fewer cells than the table."""
    return len(wanted & set(map(plain, row))), min(3, sum(map(bool, row)))


def _check_width(path: str, source: Source, rows: list[list[str]], separator: str) -> None:
    count = len(source.columns or ())
    if not any(len(row) >= count and not any(row[count:]) for row in rows):
        raise InputError(
            f"{path}: `columns` has {count} names, but split at {quote(separator)} the first row "
            f"has {len(rows[0])} fields.\nCorrect `columns` or set `separator` in {source.section}."
        )
