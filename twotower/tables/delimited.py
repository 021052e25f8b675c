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
# What may stand between the quotes of a value. Spark and MySQL write the second.
DOUBLED, ESCAPED = r'(?:[^"]++|"")*+', r'(?:[^"\\]++|\\.)*+'
ALWAYS_QUOTED = ",;"
"""Files with another separator often know no quoting, so a quote there may be just text."""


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
    inside = _inside(mark)
    closed = re.compile(
        rf'(?s)(?:[^"]++|(?<={inside})"|"{DOUBLED}" *(?!{inside})'
        rf'|"(?!{DOUBLED}\Z)(?:{ESCAPED}" *(?!{inside})|(?!{ESCAPED}\Z)))*+'
    )
    block, sound, size = "", 0, texts.BLOCK
    while more := texts.read_block(stream, size):
        more = more.replace(separator, mark)
        block += padded.sub(mark, more) if ' "' in more and mark != " " else more
        sound = _reach(closed, block, sound)
        if not 0 < len(block) - sound < LONGEST_VALUE:
            break
        size = texts.BLOCK >> 7
    return block


def _inside(mark: str) -> str:
    """The pattern of a character that does not end a value."""
    return rf"[^{re.escape(mark)}\n]"


def _reach(pattern: re.Pattern[str], block: str, start: int = 0) -> int:
    match = pattern.match(block, start) if '"' in block else None
    return match.end() if match else len(block)


def _standard_quotes(block: str, mark: str, path: str, line: int) -> str:
    """The block as Arrow expects it, which it does not check. Each value is judged by itself."""
    inside = _inside(mark)
    end = rf'" *(?!{inside})'
    standard = re.compile(rf'(?:[^"]++|(?<={inside})"|"{DOUBLED}{end})*+')
    if _reach(standard, block) == len(block):
        return block
    first: dict[str, re.Match[str]] = {}

    def line_of(value: re.Match[str]) -> int:
        return line + block.count("\n", 0, value.start())

    def rewrite(value: re.Match[str]) -> str:
        text = value[0]
        if value["doubled"] is not None:
            if "\\\\" in text or '\\"' in text:
                first.setdefault("in doubt", value)
            return text
        if value["escaped"] is not None:
            first.setdefault("escaped", value)
            text = re.sub(r'\\([\\"])', r"\1", value["escaped"])
        elif mark in ALWAYS_QUOTED:
            raise InputError(
                f"{path}, line {line_of(value)}: a quote opens a value and does not close it: "
                f"{quote(text)}.\nPut the whole value in quotes, and double each quote inside it."
            )
        return '"' + text.replace('"', '""') + '"'

    forms = rf"(?P<doubled>{DOUBLED}){end}|(?P<escaped>{ESCAPED}){end}|{inside}*"
    rewritten = re.sub(rf'(?s)"(?<!{inside}")(?:{forms})', rewrite, block)
    if len(first) == 2:
        raise InputError(
            f"{path}, line {line_of(first['in doubt'])}: a backslash in "
            f"{quote(first['in doubt']['doubled'])} may be text, or an escape as on line "
            f"{line_of(first['escaped'])}.\n"
            "Save the file with each quote inside a value doubled, or as Parquet."
        )
    return rewritten


def _parse(block: str, path: str, line: int, source: Source, header: Header) -> pa.Table:
    mark, names = one_byte(header.separator), [str(i) for i in range(len(header.names))]
    data = texts.to_utf8(_standard_quotes(block, mark, path, line), path, line, source)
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
    if mark not in ALWAYS_QUOTED and (tall := heights > 1).any():
        _check_tall_rows(block, path, line, lines[tall], heights[tall], header)
    rows = rows.append_column("line", pa.array(lines[~is_ragged]))
    rows = rows.append_column("flaw", pa.nulls(len(rows), pa.string()))
    if ragged:
        fitted = _fit([row.text for row in ragged], lines[is_ragged].tolist(), path, header)
        rows = pa.concat_tables([rows, pa.Table.from_pylist(fitted, rows.schema)]).sort_by("line")
    return rows


def _check_tall_rows(
    block: str, path: str, line: int, starts: np.ndarray, heights: np.ndarray, header: Header
) -> None:
    """Two stray quotes look like one quoted value, which would swallow the rows between them."""
    marks = pc.count_substring(block.split("\n"), one_byte(header.separator)).to_numpy()
    is_row, ends = marks == len(header.names) - 1, starts + heights - 1
    if len(doubts := np.flatnonzero(is_row[starts - line] & is_row[ends - line])):
        raise InputError(
            f"{path}, line {starts[doubts[0]]}: a quote opens a value that ends on line "
            f"{ends[doubts[0]]}, yet both lines also read as whole rows.\nIf they are, put those "
            "values in quotes and double each quote inside them. If not, save the file as CSV."
        )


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
