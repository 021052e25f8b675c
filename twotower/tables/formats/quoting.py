"""How a delimited file quotes its values, and its rows as the csv module then splits them."""

import csv
import io
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Part
from twotower.tables.formats.header import DELIMITER, Header, csv_reader
from twotower.tables.formats.text import read_blocks, split_lines
from twotower.tables.limits import MAX_LENGTH
from twotower.tables.names import quote

SAMPLE_BLOCKS = 16
ALWAYS_QUOTED = (",", ";")
"""Files with another separator often know no quoting, so a quote there may be just text."""
# The csv module's own escapechar would drop the backslash of C:\dir. So \" and \\ are hidden from
# it behind two more of Unicode's noncharacters.
ESCAPED_QUOTE, ESCAPED_BACKSLASH = "\ufdd1", "\ufdd2"


class Quoting(Enum):
    DOUBLED = auto()
    """A quote inside a quoted value is written twice, as in RFC 4180."""
    BACKSLASH = auto()
    """It is written after a backslash, as Spark and MySQL do."""
    NONE = auto()
    """Each line is a row, and each separator ends a value."""


def split_rows(part: Part, source: Source, header: Header) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """For each block of the file, the line on which each row starts and the list of its cells."""
    quoting, blocks = _find_quoting(part, source, header), read_blocks(part, source, header.skip)
    for first, block in islice(blocks, SAMPLE_BLOCKS if part.max_rows else None):
        if quoting is Quoting.NONE:
            rows = pc.split_pattern(split_lines(block), header.separator)
            lines, cells = first + np.arange(len(rows)), _unquoted(rows.values, block)
        else:
            lines, rows = _parse_block(first, block, blocks, header.separator, quoting)
            cells = rows.values
            if len(header.separator) > 1:
                cells = pc.replace_substring(cells, DELIMITER, header.separator)
        if quoting is Quoting.BACKSLASH:
            cells = _unescaped(cells, lines[rows.value_parent_indices()], part.path, header)
        yield lines, pa.ListArray.from_arrays(rows.offsets, pc.utf8_trim_whitespace(cells))


def _find_quoting(part: Part, source: Source, header: Header) -> Quoting:
    """The first way of quoting in which the whole file is well formed."""
    blocks = islice(read_blocks(part, source), SAMPLE_BLOCKS if part.max_rows else None)
    if not sum('"' in text for _, text in blocks):  # reading all blocks checks the limits early
        return Quoting.NONE
    failures = []
    for quoting in (Quoting.DOUBLED, Quoting.BACKSLASH):
        if not (line := _malformed_row(part, source, header, quoting)):
            return quoting
        failures.append(line)
    if header.separator not in ALWAYS_QUOTED:
        return Quoting.NONE
    line = max(failures)  # the way that got further is the one that the file means
    _, block = next(read_blocks(part, source, line - 1))
    raise InputError(
        f"{part.path}, line {line}: a quote opens a value and does not close it at the value's end "
        f"or within {MAX_LENGTH:,} characters: {quote(block.splitlines()[0])}.\n"
        "Put the whole value in quotes, and double each quote inside it."
    )


def _malformed_row(part: Part, source: Source, header: Header, quoting: Quoting) -> int | None:
    """The line of the first row that the csv module's strict mode refuses."""
    # Strict mode also refuses the harmless spaces in `"a" ,b`. This pass keeps no values, so it
    # can do without them.
    padding = re.compile(rf'" +(?={re.escape(header.separator)}|\n)')
    blocks = (padding.sub('"', text) for _, text in read_blocks(part, source, header.skip))
    lines = chain.from_iterable(_lines(block, quoting) for block in blocks)
    reader, done = csv_reader(lines, header.separator, strict=True), 0
    try:
        for row in islice(reader, part.max_rows):
            if reader.line_num > done + 1 and header.separator not in ALWAYS_QUOTED:
                _check_tall_row(row, part.path, header.skip + done + 1, header)
            done = reader.line_num
    except csv.Error:
        return header.skip + done + 1
    return None


def _check_tall_row(row: list[str], path: str, line: int, header: Header) -> None:
    """Two stray quotes look like one quoted value, which would swallow the rows between them."""
    lines = header.separator.join(row).replace(DELIMITER, header.separator).split("\n")
    if all(text.count(header.separator) == len(header.names) - 1 for text in (lines[0], lines[-1])):
        raise InputError(
            f"{path}, line {line}: a quote opens a value that ends on line "
            f"{line + len(lines) - 1}, yet both lines also read as whole rows.\nIf they are, put "
            "those values in quotes and double each quote inside them. If not, save it as CSV."
        )


def _lines(block: str, quoting: Quoting) -> Iterator[str]:
    if quoting is Quoting.BACKSLASH:
        block = block.replace("\\\\", ESCAPED_BACKSLASH).replace('\\"', ESCAPED_QUOTE)
    return io.StringIO(block)


def _parse_block(
    first: int, block: str, later: Iterator[tuple[int, str]], separator: str, quoting: Quoting
) -> tuple[np.ndarray, pa.Array]:
    """The rows of a block. If it ends inside a quoted value, the next block is read with it."""
    height, rows, ends = 0, [], [0]

    def lines() -> Iterator[Iterator[str]]:
        nonlocal height
        for _, text in chain([(first, block)], later):
            height += text.count("\n")
            yield _lines(text, quoting)

    reader = csv_reader(chain.from_iterable(lines()), separator)
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
        if ends[-1] == height:
            break
    return first + np.array(ends[:-1]), pa.array(rows, pa.list_(pa.string()))


def _unquoted(cells: pa.Array, block: str) -> pa.Array:
    """A stray quote in one value must not leave the quotes on a well-formed one, such as "007"."""
    if '"' not in block:
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    inside = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', ESCAPED_QUOTE)
    is_quoted = pc.and_not(pc.match_like(cells, '"%"'), pc.match_substring(inside, '"'))
    return pc.if_else(is_quoted, pc.replace_substring(inside, ESCAPED_QUOTE, '"'), cells)


def _unescaped(cells: pa.Array, lines: np.ndarray, path: str, header: Header) -> pa.Array:
    """Spark escapes backslashes only in values that need quotes, and MySQL in all."""
    needs_quotes = f"[{ESCAPED_QUOTE}\n]|{re.escape(header.separator)}"
    has_two = pc.match_substring(cells, ESCAPED_BACKSLASH)
    in_doubt = pc.and_not(has_two, pc.match_substring_regex(cells, needs_quotes))
    cells = pc.replace_substring(cells, ESCAPED_QUOTE, '"')
    if (at := pc.index(in_doubt, True).as_py()) >= 0:
        written = cells[at].as_py().replace(ESCAPED_BACKSLASH, "\\\\")
        raise InputError(
            f"{path}, line {lines[at]}: the two backslashes in {quote(written)} may be text, or "
            "stand for one, since the file escapes its quotes with a backslash.\n"
            "Save the file with each quote inside a value doubled, or as Parquet."
        )
    return pc.replace_substring(cells, ESCAPED_BACKSLASH, "\\")
