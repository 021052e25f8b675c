"""A delimited file's rows as text, through Arrow's parser.

Spark's own parser cannot skip a title or name a line. It also replaces bad bytes, and lets one
stray quote swallow rows, without a word.
"""

import logging
import re
from collections.abc import Iterator
from functools import reduce
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables import text as texts
from twotower.tables.header import Header, one_byte, split
from twotower.tables.names import quote

LONGEST_VALUE = 1 << 20
MOST_RAGGED = 1000
TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_rows(path: str, source: Source, header: Header) -> Iterator[pa.Table]:
    """Yield a column for each field ("0", "1"...), `line`, and a `flaw` for a ragged row."""
    line = header.skip + 1
    with texts.open_text(path, source) as stream:
        for _ in range(header.skip):
            stream.readline()
        block = _next_block(stream, header.separator)
        while block:
            rows = _tidy(_parse(block, path, line, source, header), header)
            line += block.count("\n")
            block = _next_block(stream, header.separator)
            yield rows if block else _without_totals(rows, path)


def _next_block(stream: TextIO, separator: str) -> str:
    """Whole rows: the block grows while it ends inside a quoted value."""
    mark = one_byte(separator)
    # Arrow takes a quote after `, ` for text. A doubled one there is inside a value.
    padded = re.compile(rf'{re.escape(mark)} +(?="(?:"")*+(?!")|""[{re.escape(mark)}\n])')
    block, sound, size = "", 0, texts.BLOCK
    while more := texts.read_block(stream, size):
        more = more.replace(separator, mark)
        block += padded.sub(mark, more) if ' "' in more and mark != " " else more
        sound = _well_quoted(block, mark, '"', sound)
        if not 0 < len(block) - sound < LONGEST_VALUE:
            break
        size = texts.BLOCK >> 7
    return block


def _well_quoted(block: str, mark: str, escape: str, start: int = 0) -> int:
    """How far every quote that opens a value also closes it. Arrow does not check."""
    inside = rf"[^{re.escape(mark)}\n]"
    value = r'(?:[^"]++|"")*+' if escape == '"' else r'(?:[^"\\]++|\\.)*+'
    pattern = rf'(?s)(?:[^"]++|(?<={inside})"|"{value}" *(?!{inside}))*+'
    match = re.compile(pattern).match(block, start) if '"' in block else None
    return match.end() if match else len(block)


def _quoting(block: str, mark: str, path: str, line: int) -> dict[str, str | bool]:
    sound = _well_quoted(block, mark, '"')
    if sound == len(block):
        return {}
    if _well_quoted(block, mark, "\\") == len(block):
        return {"escape_char": "\\"}  # as Spark and MySQL write
    if mark not in ",;":
        return {"quote_char": False}  # tab-separated files often know no quoting
    line += block.count("\n", 0, sound)
    found = block[sound : sound + 200].partition("\n")[0]
    raise InputError(
        f"{path}, line {line}: a quote opens a value and does not close it: {quote(found)}.\n"
        "Put the whole value in quotes, and double each quote inside it."
    )


def _parse(block: str, path: str, line: int, source: Source, header: Header) -> pa.Table:
    mark, names = one_byte(header.separator), [str(i) for i in range(len(header.names))]
    data = texts.to_utf8(block, path, line, source)
    ragged: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    rows = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        csv.ParseOptions(
            delimiter=mark,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
            **_quoting(block, mark, path, line),
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    is_ragged = np.zeros(len(rows) + len(ragged), bool)
    is_ragged[[row.number - 1 for row in ragged]] = True
    heights = np.ones(len(is_ragged), np.int64)
    if '"' in block:
        heights[~is_ragged] += sum(pc.count_substring(c, "\n").to_numpy() for c in rows.columns)
        heights[is_ragged] += np.array([row.text.count("\n") for row in ragged], np.int64)
    lines = line + heights.cumsum() - heights
    rows = rows.append_column("line", pa.array(lines[~is_ragged]))
    rows = rows.append_column("flaw", pa.nulls(len(rows), pa.string()))
    if ragged:
        fitted = _fit([row.text for row in ragged], lines[is_ragged].tolist(), path, header)
        rows = pa.concat_tables([rows, pa.Table.from_pylist(fitted, rows.schema)]).sort_by("line")
    return rows


def _fit(ragged: list[str], lines: list[int], path: str, header: Header) -> list[dict]:
    """Rows of the wrong width, each with its flaw: one after the as-of time will not matter."""
    width, fitted, flaws = len(header.names), [], []
    for text, line in zip(ragged, lines, strict=True):
        cells = split(text, one_byte(header.separator))
        flaw = None
        if any(cells) and (len(cells) < width or any(cells[width:])):
            shown = quote(text.replace(one_byte(header.separator), header.separator))
            flaw = (
                f"expected {width} fields and found {len(cells)}: {shown}.\nComplete or remove "
                f"the row, and put any value that holds {quote(header.separator)} in quotes."
            )
            flaws.append(f"{path}, line {line}: {flaw}")
        if len(flaws) > MOST_RAGGED:
            raise InputError(flaws[0])
        fields = {str(i): cell for i, cell in enumerate((cells + [""] * width)[:width])}
        fitted.append({**fields, "line": line, "flaw": flaw})
    return fitted


def _tidy(rows: pa.Table, header: Header) -> pa.Table:
    """Drop empty rows, and the header where joined files repeat it."""
    mark, cells = one_byte(header.separator), rows.columns[:-2]
    if mark != header.separator:
        cells = [pc.replace_substring(column, mark, header.separator) for column in cells]
    cells = [pc.utf8_trim_whitespace(column) for column in cells]
    empty = reduce(pc.and_, (pc.equal(column, "") for column in cells))
    repeat = reduce(pc.and_, map(pc.equal, cells, header.names))
    idle = pc.and_(pc.or_(empty, repeat), rows["flaw"].is_null())
    return pa.table([*cells, *rows.columns[-2:]], rows.schema.names).filter(pc.invert(idle))


def _without_totals(rows: pa.Table, path: str) -> pa.Table:
    """Drop a spreadsheet's last row of "Total", sums and empty cells."""
    if not len(rows):
        return rows
    first, *others, line, _ = (column[-1].as_py() for column in rows.columns)
    if TOTALS.fullmatch(first) and "" in others and not any(map(str.isalpha, "".join(others))):
        logging.getLogger("twotower").warning("%s, line %d: skipped a row of totals.", path, line)
        return rows.slice(0, len(rows) - 1)
    return rows
