"""A filterable column on disk: its distinct values, sorted, and which slots hold each.

Any condition is then some ranges of value numbers. A plain column stores each slot's number,
often in one byte. A list-valued column stores the slots of each value.
"""

from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.index.lists import mapped
from twotower.index.slots import pack
from twotower.serving.arrow import map_batches, write_table

COMPARED = 16  # up to this many ranges, a pass for each beats a table lookup for every slot


def write_column(folder: Path, column: pa.ChunkedArray, rows: np.ndarray) -> None:
    """`column` is in row order; `rows` gives each slot's row, or -1."""
    folder.mkdir(parents=True)
    many = pa.types.is_list(column.type)
    cells = pc.list_flatten(column) if many else column
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, pc.add(cells, 0.0))  # -0.0 is 0.0
    values = pc.unique(cells).drop_null().sort()
    write_table(folder / "values.arrow", pa.table({"value": values}))
    null = len(values)
    numbers = pc.index_in(cells, values).fill_null(null).to_numpy()
    if not many:
        numbers = np.append(numbers, null).astype(np.min_scalar_type(null))
        np.save(folder / "numbers.npy", numbers[rows])  # the padding's -1 reads the last null
        return
    slots = np.full(len(column) + 1, -1, np.int32)
    slots[rows] = np.arange(len(rows), dtype=np.int32)
    slots = slots[pc.list_parent_indices(column).to_numpy()]
    pairs = np.sort((numbers.astype(np.int64) << 32 | slots)[slots >= 0])
    np.save(folder / "slots.npy", pairs.astype(np.int32))
    np.save(folder / "starts.npy", pairs.searchsorted(np.arange(null + 1) << 32))


class Column:
    def __init__(self, folder: Path, slots: int) -> None:
        values = map_batches(folder / "values.arrow")[0]["value"]
        self.type = values.type
        self._values = values.view(pa.int64()) if pa.types.is_timestamp(self.type) else values
        self._slots = slots
        self._arrays = {file.stem: mapped(file) for file in folder.glob("*.npy")}

    def __len__(self) -> int:
        return len(self._values)

    def ends(self) -> list[Any]:
        """The least and the greatest value."""
        return [_plain(self._values[0]), _plain(self._values[-1])]

    def span(self, value: Any) -> tuple[int, int]:
        """How many distinct values are below this one, and how many are at most this one."""
        below = bisect_left(self._values, value, key=_plain)
        return below, bisect_right(
            self._values, value, below, min(below + 1, len(self)), key=_plain
        )

    def matching(self, spans: list[tuple[int, int]]) -> np.ndarray:
        """A bit for each slot with a value whose number is in one of the ranges."""
        spans = _joined(spans)
        if "numbers" in self._arrays and len(spans) > COMPARED:
            wanted = np.zeros(len(self) + 1, np.bool_)
            for low, high in spans:
                wanted[low:high] = True
            return pack(wanted[self._arrays["numbers"]])
        if "numbers" in self._arrays:
            numbers, bits = self._arrays["numbers"], np.zeros(self._slots // 64, np.uint64)
            for low, high in spans:
                if high == low + 1:
                    bits |= pack(numbers == low)
                else:
                    bits |= pack(numbers < high) & (pack(numbers >= low) if low else ~np.uint64(0))
            return bits
        mask, starts = np.zeros(self._slots, np.bool_), self._arrays["starts"]
        for low, high in spans:
            mask[self._arrays["slots"][starts[low] : starts[high]]] = True
        return pack(mask)


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Neighbouring ranges as one, so that "all but a few values" takes a few passes."""
    joined: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if joined and low <= joined[-1][1]:
            low = joined.pop()[0]
        joined.append((low, high))
    return joined


def _plain(scalar: pa.Scalar) -> Any:
    return scalar.as_py()
