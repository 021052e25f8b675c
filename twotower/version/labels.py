"""labels/N/: each row's values of a categorical or filterable column, for caps and reasons.

`values.arrow` holds the distinct values, and a value's position there is its code.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import concat_ranges, memory_map
from twotower.version import files
from twotower.version.arrow import map_batches, write_table
from twotower.version.spec import Spec


class ItemLabels(NamedTuple):
    """Which of some items has which value. An item has each of its values once."""

    positions: np.ndarray
    """Each pair's item, as its position among the items asked about."""
    codes: np.ndarray


def write_labels(version: Path, columns: Iterable[pa.ChunkedArray]) -> None:
    for number, column in enumerate(columns):
        folder = version / files.LABELS / str(number)
        folder.mkdir(parents=True)
        is_list = pa.types.is_list(column.type)
        cells = pc.list_flatten(column) if is_list else column
        rows = pc.list_parent_indices(column).to_numpy() if is_list else np.arange(len(column))
        values = pc.unique(cells).drop_null()
        write_table(folder / "values.arrow", pa.table({"value": values}))
        null = len(values)
        codes = pc.index_in(cells, values).fill_null(null).to_numpy()
        if np.diff(rows).all():  # at most one value an item, so a row's code is at its own position
            stored = np.full(len(column), null)
            stored[rows] = codes
        else:
            pairs = np.sort((rows << 32 | codes)[codes < null], kind="stable")
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            starts = np.append(0, np.bincount(pairs >> 32, minlength=len(column)).cumsum())
            np.save(folder / "starts.npy", starts.astype(np.min_scalar_type(len(pairs))))
            stored = pairs & 0xFFFFFFFF
        np.save(folder / "codes.npy", stored.astype(np.min_scalar_type(null)))


class Labels:
    """One column."""

    def __init__(self, folder: Path) -> None:
        self._values = map_batches(folder / "values.arrow")[0]["value"]
        self._codes, starts = memory_map(folder / "codes.npy"), folder / "starts.npy"
        self._starts = memory_map(starts) if starts.exists() else None

    def of(self, rows: np.ndarray) -> ItemLabels:
        if self._starts is None:
            codes = self._codes[rows].astype(np.int64)
            positions = np.flatnonzero(codes < len(self._values))
            return ItemLabels(positions, codes[positions])
        starts = self._starts[rows].astype(np.int64)
        lengths = self._starts[rows + 1] - starts
        codes = self._codes[concat_ranges(starts, lengths)].astype(np.int64)
        return ItemLabels(np.arange(len(rows)).repeat(lengths), codes)

    def values(self, codes: np.ndarray) -> list[Any]:
        return self._values.take(codes).to_pylist()

    def having(self, codes: list[int]) -> np.ndarray:
        """For every row, whether it has any of these values."""
        wanted = np.zeros(len(self._values) + 1, np.bool_)
        wanted[codes] = True
        if self._starts is None:
            return wanted[self._codes]
        before = np.append(0, wanted[self._codes].cumsum(dtype=self._starts.dtype))
        return np.diff(before[self._starts]) > 0


def open_labels(version: Path, spec: Spec) -> dict[str, Labels]:
    folder = version / files.LABELS
    return {each.name: Labels(folder / str(number)) for number, each in enumerate(spec.labelled)}
