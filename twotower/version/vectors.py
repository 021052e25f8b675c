"""vectors.npy, each row's vector in half precision, and unlisted.npy, the rows never to return."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from twotower.arrays import memory_map
from twotower.version import files


def write_vectors(version: Path, parts: Iterable[np.ndarray], rows: int, dim: int) -> int:
    """Append the parts, with one in memory at a time. Return how many rows they had."""
    written = 0
    with (version / files.VECTORS).open("wb") as stream:
        header = {"descr": "<f2", "fortran_order": False, "shape": (rows, dim)}
        np.lib.format.write_array_header_1_0(stream, header)
        for part in parts:
            stream.write(part.data)
            written += len(part)
    return written


def read_vectors(version: Path) -> np.ndarray:
    return memory_map(version / files.VECTORS)


def write_unlisted(version: Path, listed: np.ndarray) -> None:
    np.save(version / files.UNLISTED, np.flatnonzero(~listed))


def read_unlisted(version: Path) -> np.ndarray:
    """In ascending order."""
    return memory_map(version / files.UNLISTED)
