"""CSV and its relatives: the rows below the header, less those that a spreadsheet adds."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.tables.batch import Batch, Flaw, Part
from twotower.tables.formats.header import Header, find_header
from twotower.tables.formats.quoting import split_rows
from twotower.tables.names import positions, quote

log = logging.getLogger("twotower")
TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read(part: Part, source: Source, names: Sequence[str], every_column: bool) -> Iterator[Batch]:
    header = find_header(part.path, source, names)
    wanted = positions(None if every_column else names, header.names, part, source)
    blocks = (_data_rows(*block, header) for block in split_rows(part, source, header))
    filled = (block for block in blocks if len(block[0]))
    for block, following in pairwise(chain(filled, [None])):
        assert block
        lines, rows = (each[: part.max_rows] for each in block)
        if following is None and _is_totals(rows[-1].as_py(), header):
            if not part.max_rows:  # a sample is followed by the full reading, which says it
                log.warning("%s, line %d: skipped a row of totals.", part.path, lines[-1])
            lines, rows = lines[:-1], rows[:-1]
        columns = {name: _field(rows, at) for name, at in wanted.items()}
        flaws, semicolons = [_ragged(rows, header)], header.separator == ";"
        yield Batch(part.path, lines, header.names, columns, flaws=flaws, semicolons=semicolons)


def _field(rows: pa.Array, at: int) -> pa.Array:
    """Each row's cell at this position, or null where the row is too short."""
    offsets = rows.offsets.to_numpy()
    return rows.values.take(pa.array(offsets[:-1] + at, mask=np.diff(offsets) <= at))


def _has_text(rows: pa.Array, start: int) -> np.ndarray:
    """Whether each row has anything in its cells from this position on."""
    offsets = rows.offsets.to_numpy()
    length_before = np.append(0, pc.binary_length(rows.values).to_numpy().cumsum())
    return length_before[offsets[1:]] > length_before[np.minimum(offsets[:-1] + start, offsets[1:])]


def _data_rows(lines: np.ndarray, rows: pa.Array, header: Header) -> tuple[np.ndarray, pa.Array]:
    """Drop blank rows, and the header where joined files repeat it."""
    is_header = np.ones(len(rows), bool)
    for at, name in enumerate(header.names):
        if is_header.any():
            is_header &= np.asarray(pc.equal(_field(rows, at).fill_null(""), name))
    keep = _has_text(rows, 0) & ~is_header
    return (lines, rows) if keep.all() else (lines[keep], rows.filter(keep))


def _is_totals(row: list[str], header: Header) -> bool:
    """A spreadsheet's last row of "Total", sums and empty cells."""
    has_gap = "" in row or len(row) < len(header.names)
    return (
        bool(TOTALS.fullmatch(row[0])) and has_gap and not any(map(str.isalpha, "".join(row[1:])))
    )


def _ragged(rows: pa.Array, header: Header) -> Flaw:
    width, separator = len(header.names), header.separator

    def explain(at: int) -> str:
        cells = rows[at].as_py()
        return (
            f": expected {width} fields and found {len(cells)}: {quote(separator.join(cells))}.\n"
            f"Complete or remove the row, and quote any value that holds {quote(separator)}."
        )

    return Flaw((rows.value_lengths().to_numpy() < width) | _has_text(rows, width), explain)
