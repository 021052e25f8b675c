"""Arrays that grow on disk and are then mapped, so that memory does not follow the log's size."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from twotower.arrays import concat_ranges


class ArrayWriter:
    """Appends arrays of one type to a file."""

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file
        self._empty = np.empty(0)  # has the type and the row shape of what was appended
        self.length = 0

    def append(self, array: np.ndarray) -> None:
        with self._file.open("ab") as stream:
            array.tofile(stream)
        self._empty = np.empty((0, *array.shape[1:]), array.dtype)
        self.length += len(array)

    def mapped(self) -> np.ndarray:
        shape = (self.length, *self._empty.shape[1:])
        if not all(shape):  # an empty file cannot be mapped
            return np.empty(shape, self._empty.dtype)
        return np.asarray(np.memmap(self._file, self._empty.dtype, "r", shape=shape))


class MappedBags(NamedTuple):
    """Weighted bags of tokens, end to end. `ends` and `sizes` have an entry for each bag."""

    ends: np.ndarray
    sizes: np.ndarray
    tokens: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray, width: int) -> csr_array:
        """[rows, width]. With ends [2, 5] and sizes [2, 3], row 1 has tokens[2:5]."""
        sizes = self.sizes[rows]
        positions = concat_ranges(self.ends[rows] - sizes, sizes)
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        parts = self.weights[positions], self.tokens[positions], offsets
        return csr_array(parts, (len(rows), width))


class BagsWriter:
    """Appends the rows of sparse matrices to the files of a folder."""

    def __init__(self, folder: Path) -> None:
        self._writers = [ArrayWriter(folder / name) for name in MappedBags._fields]

    def append(self, bags: csr_array) -> None:
        ends, sizes, tokens, weights = self._writers
        ends.append(bags.indptr[1:].astype(np.int64) + tokens.length)
        sizes.append(np.diff(bags.indptr).astype(np.int32))
        tokens.append(bags.indices.astype(np.int32))
        weights.append(bags.data)

    def mapped(self) -> MappedBags:
        return MappedBags(*(writer.mapped() for writer in self._writers))
