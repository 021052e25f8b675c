"""baskets/: the log's newest baskets, by basket and by item, from which complements are found.

Only the items that are in a basket appear. Each is named by its number: its position in `rows`.
`baskets_writer` writes the files with SciPy. Reading needs only NumPy.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from twotower.arrays import concat_ranges, memory_map
from twotower.version.files import BASKETS


class Entries(NamedTuple):
    """Some lines of a sparse matrix, end to end."""

    owners: np.ndarray
    """The position of each entry's line, among those that were asked for."""
    columns: np.ndarray
    values: np.ndarray


class Sparse(NamedTuple):
    """A matrix in compressed sparse row form, with SciPy's names."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    def lengths(self, lines: np.ndarray) -> np.ndarray:
        return self.indptr[lines + 1] - self.indptr[lines]

    def take(self, lines: np.ndarray) -> Entries:
        lengths = self.lengths(lines)
        positions = concat_ranges(self.indptr[lines], lengths)
        owners = np.arange(len(lines)).repeat(lengths)
        return Entries(owners, self.indices[positions], self.data[positions])


class Baskets(NamedTuple):
    rows: np.ndarray
    """[items]: each one's row in the catalogue, ascending."""
    shares: np.ndarray
    """[items]: each one's share of all that the baskets hold."""
    weights: np.ndarray
    """[baskets]: the smaller and the newer a basket is, the more it says."""
    contents: Sparse
    """[baskets, items]: the weight of the item's event, as a share of the heaviest type's."""
    newest: Sparse
    """[items, baskets]: the same, for each item's newest baskets in which it counts."""
    pairs: Sparse
    """[items, items]: the share of the first's baskets that hold the second, beyond chance.
    Only high shares are kept."""


def save_baskets(version: Path, baskets: Baskets) -> None:
    (version / BASKETS).mkdir()
    for name, part in baskets._asdict().items():
        arrays = part if isinstance(part, Sparse) else [part]
        for file, array in zip(_files(version, name), arrays, strict=True):
            np.save(file, array)


def open_baskets(version: Path) -> Baskets | None:
    """None for a version that was built without them."""
    if not (version / BASKETS).exists():
        return None
    parts = ([*map(memory_map, _files(version, name))] for name in Baskets._fields)
    return Baskets._make(Sparse(*arrays) if len(arrays) > 1 else arrays[0] for arrays in parts)


def _files(version: Path, name: str) -> list[Path]:
    is_sparse = Baskets.__annotations__[name] is Sparse
    names = [f"{name}-{field}" for field in Sparse._fields] if is_sparse else [name]
    return [version / BASKETS / f"{each}.npy" for each in names]
