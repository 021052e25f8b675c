"""CSV and its relatives: the rows below the header, less those that a spreadsheet adds."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.formats.header import Header, find_header, row_at
from twotower.tables.formats.quoting import (
    ALWAYS_QUOTED,
    BACKSLASH,
    DOUBLED,
    find_quoting,
    substitute,
)
from twotower.tables.formats.text import Block, split_lines
from twotower.tables.names import positions, quote

log = logging.getLogger("twotower")
TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read(part: Part, source: Source, names: Sequence[str], every_column: bool) -> Iterator[Batch]:
    header = find_header(part.path, source, names)
    wanted = positions(None if every_column else names, header.names, part, source)
    quoting, blocks = find_quoting(part, source, header)
    filled = (block for block in blocks if block.text.strip(f" \n{header.delimiter}"))
    for block, following in pairwise(chain(filled, [None])):
        assert block
        block = block if following else _without_totals(block, part, header)
        if block.text:
            lines, fields = _parse(block, part.path, header, quoting)
            columns = {name: fields[at][: part.max_rows] for name, at in wanted.items()}
            lines, semicolons = lines[: part.max_rows], header.separator == ";"
            yield Batch(part, lines, header.names, columns, semicolons=semicolons)


def _without_totals(last: Block, part: Part, header: Header) -> Block:
    """A spreadsheet may end in a row of "Total", sums and empty cells."""
    start = last.text.rstrip(f" \n{header.delimiter}").rfind("\n") + 1
    text = last.text[start:].partition("\n")[0]
    label, *sums = row_at([text], 0, header.delimiter)[0] or [""]
    has_gap = "" in sums or len(sums) + 1 < header.width
    has_words = any(map(str.isalpha, "".join(sums)))
    if not TOTALS.fullmatch(label) or not has_gap or has_words or text.count('"') % 2:
        return last
    if not part.max_rows:  # a sample is followed by the full reading, which says it
        line = last.line + last.text.count("\n", 0, start)
        log.warning("%s, line %d: skipped a row of totals.", part.path, line)
    return Block(last.line, last.text[:start])


def _parse(
    block: Block, path: str, header: Header, quoting: str | None
) -> tuple[np.ndarray, list[pa.Array]]:
    """The line on which each row starts, and the trimmed cells of each field."""
    fields, ragged = _split(block.text, header, quoting)
    rows = pc.binary_join_element_wise(*fields, header.delimiter)
    is_whole = np.ones(len(rows) + len(ragged), bool)
    is_whole[list(ragged)] = False
    heights = np.ones(len(is_whole), int)
    heights[is_whole] += pc.count_substring(rows, "\n").to_numpy()
    lines = block.line + heights.cumsum() - heights
    if header.separator not in ALWAYS_QUOTED and heights.max() > 1:
        _check_tall_rows(block, lines[heights > 1], heights[heights > 1], path, header)

    # Blank rows are skipped, and so is the header where joined files repeat it.
    names = [*header.names, *[""] * len(fields)][: len(fields)]
    is_data = pc.invert(
        pc.is_in(rows, pa.array(map(header.delimiter.join, ([""] * len(names), names))))
    )
    for field in fields[len(header.names) :]:  # these follow the separator that ends each row
        if (at := pc.index(pc.not_equal(field, ""), True).as_py()) >= 0:
            row = csv.InvalidRow(len(header.names), len(fields), None, rows[at].as_py())
            raise _ragged(path, lines[is_whole][at], row, header)
    for at, row in ragged.items():
        cells = [*filter(None, row_at([row.text], 0, header.delimiter)[0])]
        if cells and cells != [*filter(None, names)]:
            raise _ragged(path, lines[at], row, header)

    lines, fields = lines[is_whole][np.asarray(is_data)], [each.filter(is_data) for each in fields]
    if header.delimiter != header.separator:
        fields = [pc.replace_substring(f, header.delimiter, header.separator) for f in fields]
    if quoting == BACKSLASH:
        fields = [_single_backslashes(field, lines, path, header) for field in fields]
    return lines, fields


def _split(
    text: str, header: Header, quoting: str | None
) -> tuple[list[pa.Array], dict[int, csv.InvalidRow]]:
    """The fields of the rows of the right width, and the other rows by their position."""
    delimiter, ragged = header.delimiter, {}
    if quoting and ' "' in text and delimiter != " ":  # Arrow takes a quote after a space for text
        text = substitute(text, f"(?m)(^|{re.escape(delimiter)}) *({quoting})", r"\1\2")
    if quoting == BACKSLASH:  # Arrow would drop the backslash of C:\dir, so it is escaped too
        text = substitute(text, r'(\\)(\\)|(\\)([^"])', r"\1\1\2\2\3\3\4")

    def set_aside(row: csv.InvalidRow) -> str:
        ragged[row.number - 1] = row
        return "skip"

    data, names = text.encode(), list(map(str, range(header.width)))
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if quoting else False,
            escape_char="\\" if quoting == BACKSLASH else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    fields = table.columns if quoting else map(_unquoted, table.columns)
    return [pc.utf8_trim_whitespace(field).combine_chunks() for field in fields], ragged


def _unquoted(cells: pa.Array) -> pa.Array:
    """A stray quote in one value must not leave the quotes on a well-formed one, such as "007"."""
    inside = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(cells), 1, -1)
    is_quoted = pc.match_substring_regex(cells, f"^ *{DOUBLED} *$")
    return pc.if_else(is_quoted, pc.replace_substring(inside, '""', '"'), cells)


def _single_backslashes(cells: pa.Array, lines: np.ndarray, path: str, header: Header) -> pa.Array:
    """Spark escapes backslashes only in values that need quotes, and MySQL in all."""
    needs_quotes = pc.match_substring_regex(cells, f'["\n]|{re.escape(header.separator)}')
    in_doubt = pc.and_not(pc.match_substring(cells, "\\\\"), needs_quotes)
    if (at := pc.index(in_doubt, True).as_py()) >= 0:
        raise InputError(
            f"{path}, line {lines[at]}: the two backslashes in {quote(cells[at].as_py())} may be "
            "text, or stand for one, since the file escapes its quotes with a backslash.\n"
            "Save the file with each quote inside a value doubled, or as Parquet."
        )
    return pc.replace_substring(cells, "\\\\", "\\")


def _check_tall_rows(
    block: Block, starts: np.ndarray, heights: np.ndarray, path: str, header: Header
) -> None:
    """Two stray quotes look like one quoted value, which would swallow the rows between them."""
    widths = pc.count_substring(split_lines(block.text), header.delimiter).to_numpy() + 1
    is_row, ends = widths == header.width, starts + heights - 1
    if (in_doubt := is_row[starts - block.line] & is_row[ends - block.line]).any():
        raise InputError(
            f"{path}, line {starts[in_doubt][0]}: a quote opens a value that ends on line "
            f"{ends[in_doubt][0]}, yet both lines also read as whole rows.\nIf they are, put "
            "those values in quotes and double each quote inside them. If not, save it as CSV."
        )


def _ragged(path: str, line: int, row: csv.InvalidRow, header: Header) -> InputError:
    return InputError(
        f"{path}, line {line}: expected {row.expected_columns} fields and found "
        f"{row.actual_columns}: {quote(row.text.replace(header.delimiter, header.separator))}.\n"
        f"Complete or remove the row, and quote every value that holds {quote(header.separator)}, "
        "a line break or a quote."
    )
