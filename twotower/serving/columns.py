"""A filterable column on disk: its distinct values, sorted, and which slots hold each.

Any condition is then some ranges of value numbers. A plain column stores each slot's number,
often in one byte. A list-valued column stores the slots of each value.
"""

import operator
import re
from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import WORD, concat_ranges, memory_map, pack
from twotower.serving.arrow import map_batches, write_table
from twotower.where import COMPARISONS as RANGES

NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
NO_RANGES = np.empty((0, 2), np.int64)
FEW = 32
BLOCK = 1 << 18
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
        self._arrays = {file.stem: memory_map(file) for file in folder.glob("*.npy")}
        self.is_list = "starts" in self._arrays
        self.is_text = self.type in (pa.string(), pa.large_string())
        # With few values, a filter is then a pass over bits, not bytes, whichever it names.
        remember = lru_cache(FEW if len(values) <= FEW else 0)
        if not self.is_list:
            self._below = remember(partial(_below, self._arrays["numbers"]))

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def numerals(self) -> np.ndarray | None:
        """The values of a text column as numbers, if all are. A list of numbers is stored so."""
        if not pc.all(pc.match_substring_regex(self._values, f"^{NUMERAL.pattern}$")).as_py():
            return None
        return self._values.cast(pa.float64()).to_numpy()

    def has(self, value: Any) -> bool:
        return bool(len(self.where(None, value)))

    def where(self, comparison: str | None, value: Any) -> np.ndarray:
        """[ranges, 2]: the numbers of the values that compare so with this one, or equal it."""
        if self.is_text and not isinstance(value, str):
            assert self.numerals is not None
            compare = RANGES[comparison] if comparison else operator.eq
            numbers = np.flatnonzero(compare(self.numerals, value))
            return np.stack([numbers, numbers + 1], axis=1)
        below = bisect_left(self._values, value, key=_plain)
        through = bisect_right(self._values, value, below, min(below + 1, len(self)), key=_plain)
        low = {None: below, "gte": below, "gt": through}.get(comparison, 0)
        high = {None: through, "lte": through, "lt": below}.get(comparison, len(self))
        return np.array([[low, high]] if low < high else NO_RANGES)

    def matching(self, ranges: np.ndarray) -> np.ndarray:
        """A bit for each slot with a value whose number is in one of the ranges."""
        lows, highs = _joined(ranges)
        if self.is_list:
            mask, starts = np.zeros(self._slots, np.bool_), self._arrays["starts"]
            for start, stop in zip(starts[lows].tolist(), starts[highs].tolist(), strict=True):
                mask[self._arrays["slots"][start:stop]] = True
            return pack(mask)
        if len(lows) > COMPARED:
            wanted = np.zeros(len(self) + 1, np.bool_)
            wanted[concat_ranges(lows, highs - lows)] = True
            return pack(wanted[self._arrays["numbers"]])
        bits = np.zeros(self._slots // WORD, np.uint64)
        for end in filter(None, [*lows.tolist(), *highs.tolist()]):
            bits ^= self._below(end)
        return bits


def _below(numbers: np.ndarray, end: int) -> np.ndarray:
    """A bit for each slot whose number is less. Blocks stay in the processor's cache."""
    blocks = (numbers[start : start + BLOCK] for start in range(0, len(numbers), BLOCK))
    return np.concatenate([pack(block < end) for block in blocks])


def _joined(ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring ranges as one, so that "all but a few values" takes a few passes."""
    lows, highs = ranges[ranges[:, 0].argsort()].T
    firsts, lasts = np.ones((2, len(lows)), np.bool_)
    firsts[1:] = lasts[:-1] = lows[1:] > highs[:-1]
    return lows[firsts], highs[lasts]


def _plain(scalar: pa.Scalar) -> Any:
    return scalar.as_py()
