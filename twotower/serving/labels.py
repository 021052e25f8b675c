"""The items' categorical and filterable values by row, as numbers that readers map."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import concat_ranges, memory_map
from twotower.config import Settings
from twotower.serving.arrow import map_batches, write_table

LABELS = "labels"


class Pairs(NamedTuple):
    """Which of some items has which value. An item has each of its values once."""

    places: np.ndarray
    """Ascending places among the items asked about."""
    codes: np.ndarray


def labelled(settings: Settings) -> dict[str, str]:
    """The columns that have labels, in their order on disk, with their names in the catalogue."""
    if not settings.catalog:
        return {}
    names = {name: f"filter:{name}" for name in settings.catalog.filterable}
    return names | {name: f"categorical:{name}" for name in settings.catalog.categorical}


def write_labels(version: Path, columns: Iterable[pa.ChunkedArray]) -> None:
    for number, column in enumerate(columns):
        folder = version / LABELS / str(number)
        folder.mkdir(parents=True)
        many = pa.types.is_list(column.type)
        cells = pc.list_flatten(column) if many else column
        rows = pc.list_parent_indices(column).to_numpy() if many else np.arange(len(column))
        values = pc.unique(cells).drop_null()
        write_table(folder / "values.arrow", pa.table({"value": values}))
        null = len(values)
        codes = pc.index_in(cells, values).fill_null(null).to_numpy()
        if np.diff(rows).all():  # at most one value an item, so a row's code is at its own place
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

    def of(self, rows: np.ndarray) -> Pairs:
        if self._starts is None:
            codes = self._codes[rows].astype(np.int64)
            places = np.flatnonzero(codes < len(self._values))
            return Pairs(places, codes[places])
        starts = self._starts[rows].astype(np.int64)
        lengths = self._starts[rows + 1] - starts
        codes = self._codes[concat_ranges(starts, lengths)].astype(np.int64)
        return Pairs(np.arange(len(rows)).repeat(lengths), codes)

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


def open_labels(version: Path, settings: Settings) -> dict[str, Labels]:
    names = enumerate(labelled(settings))
    return {name: Labels(version / LABELS / str(number)) for number, name in names}
