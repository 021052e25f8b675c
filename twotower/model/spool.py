"""Arrays that grow on disk and are then mapped, so that memory does not follow the log's size."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array


class Spool:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._kinds: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
        self._lengths: dict[str, int] = defaultdict(int)

    def add(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            with (self._folder / name).open("ab") as file:
                array.tofile(file)
            self._kinds[name] = array.dtype, array.shape[1:]
            self._lengths[name] += len(array)

    def add_bags(self, bags: csr_array) -> None:
        ends = bags.indptr[1:].astype(np.int64) + self._lengths["tokens"]
        sizes = np.diff(bags.indptr).astype(np.int32)
        self.add(ends=ends, sizes=sizes, tokens=bags.indices.astype(np.int32), amounts=bags.data)

    def mapped(self) -> dict[str, np.ndarray]:
        arrays = {}
        for name, (dtype, rest) in self._kinds.items():
            file, shape = self._folder / name, (self._lengths[name], *rest)
            mapped = np.memmap(file, dtype, "r", shape=shape) if all(shape) else None
            arrays[name] = np.empty(shape, dtype) if mapped is None else np.asarray(mapped)
        return arrays


def take_bags(arrays: dict[str, np.ndarray], rows: np.ndarray, width: int) -> csr_array:
    """Some of the rows that `add_bags` spooled."""
    sizes = arrays["sizes"][rows]
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    places = np.repeat(arrays["ends"][rows] - offsets[1:], sizes) + np.arange(offsets[-1])
    parts = arrays["amounts"][places], arrays["tokens"][places], offsets
    return csr_array(parts, (len(rows), width))
