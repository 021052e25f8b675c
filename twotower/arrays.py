"""Index arithmetic on NumPy arrays that several parts need."""

from pathlib import Path

import numpy as np

WORD = 64
"""Bitmaps are arrays of uint64, so they hold whole words of this many bits."""


def memory_map(file: Path) -> np.ndarray:
    """A read-only array over a .npy file's pages, which every process on the machine shares."""
    return np.asarray(np.load(file, mmap_mode="r"))


def find(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's position among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    positions = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[positions] == keys, positions, -1)


def concat_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges end to end: starts [5, 20] and lengths [2, 3] give [5, 6, 20, 21, 22]."""
    ends = lengths.cumsum()
    return (starts - ends + lengths).repeat(lengths) + np.arange(ends[-1] if len(ends) else 0)


def padded(values: np.ndarray, present: np.ndarray, dtype: type) -> np.ndarray:
    """The values in the places that the mask marks, in order, and zeros elsewhere."""
    result: np.ndarray = np.zeros(present.shape + values.shape[1:], dtype)
    result[present] = values
    return result


def pack(mask: np.ndarray) -> np.ndarray:
    """Booleans, a multiple of WORD of them, as a bitmap."""
    return np.packbits(mask, bitorder="little").view(np.uint64)


def bits_at(bits: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Whether these bits of a bitmap are set."""
    return (bits.view(np.uint8)[positions >> 3] >> (positions & 7).astype(np.uint8) & 1).view(bool)


def set_bits(bits: np.ndarray, positions: np.ndarray) -> None:
    """These positions must be distinct, and not set yet."""
    np.add.at(bits.view(np.uint8), positions >> 3, np.uint8(1) << (positions & 7).astype(np.uint8))


def bitmap_of(positions: np.ndarray, words: int) -> np.ndarray:
    bits = np.zeros(words, np.uint64)
    set_bits(bits, positions)
    return bits


def unpack(bits: np.ndarray) -> np.ndarray:
    return np.unpackbits(bits.view(np.uint8), bitorder="little").view(np.bool_)
