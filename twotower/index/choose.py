"""The kind and size of index that suit a catalogue and a memory budget."""

import math
from dataclasses import dataclass

from twotower.config.index import Index
from twotower.errors import InputError

ID_BYTES = 12  # an item's row, once in FAISS and once in its slot
EXACT_BITS = 16  # the stored vectors are float16, so codes of this size lose nothing
SIMD_WIDTH = 16  # FAISS's fast kernels need a multiple of this many dimensions
CENTROID_BYTES = 4  # for each dimension: centroids are float32


@dataclass(frozen=True)
class IndexShape:
    """The size of an inverted-file (IVF) index with scalar-quantised (SQ) codes."""

    items: int
    dim: int
    lists: int
    bits: int
    """For each dimension of an item's code."""

    @property
    def exact(self) -> bool:
        return self.bits == EXACT_BITS

    @property
    def kind(self) -> str:
        return "exact" if self.exact else f"IVF,SQ{self.bits}"

    @property
    def width(self) -> int:
        """Codes are padded with zeros: FAISS scans 65 dimensions ten times slower than 80."""
        return -(-self.dim // SIMD_WIDTH) * SIMD_WIDTH

    @property
    def bytes(self) -> int:
        codes = self.items * (self.width * self.bits // 8 + ID_BYTES)
        return codes + self.lists * self.width * CENTROID_BYTES


def choose(items: int, dim: int, settings: Index) -> IndexShape:
    """The most precise index that fits. It needs only counts, so call it before any work."""
    lists = max(1, round(2 * math.sqrt(items)))
    shapes = [IndexShape(items, dim, lists, 8), IndexShape(items, dim, lists, 4)]
    if items <= settings.exact_up_to:
        shapes.insert(0, IndexShape(items, dim, 1, EXACT_BITS))
    for shape in shapes:
        if shape.bytes <= settings.memory_gb * 1e9:
            return shape
    raise InputError(
        f"index.memory_gb is {settings.memory_gb:g}, but {items:,} items of {dim} dimensions need "
        f"{min(shape.bytes for shape in shapes) / 1e9:.3g} GB at the strongest compression.\n"
        "Raise index.memory_gb or lower model.dim."
    )
