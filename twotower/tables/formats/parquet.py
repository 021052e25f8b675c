"""Parquet, whoever wrote it, in the few Arrow types that the value readers know."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.formats.text import open_bytes
from twotower.tables.limits import MAX_LENGTH
from twotower.tables.names import positions, quote
from twotower.tables.sql import select

BATCH_ROWS = 1 << 17


def split(whole: Part, source: Source, size: int) -> Iterator[Part]:
    """Runs of row groups."""
    with open_bytes(whole.path) as (_, file):
        footer = pq.read_metadata(file)
    rows = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
    step = max(1, len(rows) * size // whole.size)
    for start in range(0, len(rows), step):
        span = range(len(rows))[start : start + step]
        yield Part(whole.path, whole.size * len(span) // len(rows), span, 1 + sum(rows[:start]))


def read(part: Part, source: Source, names: Sequence[str], every_column: bool) -> Iterator[Batch]:
    row = part.first_line
    with open_bytes(part.path) as (_, data):
        file = pq.ParquetFile(data, coerce_int96_timestamp_unit="us")
        header = file.schema_arrow.names
        wanted = positions(None if every_column else names, header, part, source)
        # Spark's own timestamps are instants, though Arrow shows them with no zone.
        instants = {leaf.path for leaf in file.schema if leaf.physical_type == "INT96"}
        stored_names = list({header[at] for at in wanted.values()})
        for rows in file.iter_batches(part.max_rows or BATCH_ROWS, part.span, stored_names):
            columns: dict[str, pa.Array] = {}
            batch = Batch(part, row + np.arange(len(rows)), header, columns, unit="row")
            for name, at in wanted.items():
                cells = rows[header[at]]
                if header[at] in instants:
                    cells = cells.cast(pa.timestamp("us", "UTC"))
                try:
                    columns[name] = _simplified(cells)
                except ValueError:
                    if not every_column:
                        raise _unusable(cells, batch, name) from None
            strings = [name for name, cells in columns.items() if "string" in str(cells.type)]
            yield replace(batch, strings=strings)
            row += len(rows)


def _simplified(cells: pa.Array) -> pa.Array:
    """Strings, numbers, booleans, times, or one level of lists of them. Anything else raises."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _simplified(cells.dictionary).take(cells.indices)
    if hasattr(kind, "value_field") and not pa.types.is_map(kind):  # the several kinds of list
        offsets = np.append(0, cells.value_lengths().fill_null(0).to_numpy().cumsum())
        elements = _simplified(cells.flatten())
        if pa.types.is_list(elements.type):  # a list of lists becomes one list
            offsets, elements = elements.offsets.to_numpy()[offsets], elements.values
        return pa.ListArray.from_arrays(offsets, elements)
    if kind == pa.uuid():
        return select("text::VARCHAR", cells)
    if isinstance(kind, pa.BaseExtensionType):
        return _simplified(cells.storage)
    if pa.types.is_nested(kind) or pa.types.is_duration(kind):
        raise ValueError(f"it has the type {kind}.\nSave it as text, numbers or timestamps.")
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return cells
    text = cells.cast(pa.string())
    text.validate(full=True)
    if (pc.max(pc.utf8_length(text)).as_py() or 0) > MAX_LENGTH:
        raise ValueError(f"a value has more than {MAX_LENGTH:,} characters.\nShorten it.")
    return text


def _unusable(cells: pa.Array, batch: Batch, name: str) -> InputError:
    """The error for the first row that `_simplified` refuses."""

    def fault_up_to(row: int) -> str:
        try:
            _simplified(pa.concat_arrays([cells[: row + 1]]))
        except pa.ArrowInvalid:
            return "the value is not text.\nSave it as UTF-8, in hexadecimal if need be."
        except ValueError as error:
            return str(error)
        return ""

    at = bisect_left(range(len(cells)), True, key=lambda row: bool(fault_up_to(row)))
    return InputError(f"{batch.place(at)}, column {quote(name)}: {fault_up_to(at)}")
