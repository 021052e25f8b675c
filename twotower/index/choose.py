"""The kind and size of index that suit a catalogue and a memory budget."""

import math
from dataclasses import dataclass

from twotower.config.index import Index
from twotower.errors import InputError

ID_BYTES = 12  # an item's row, once in FAISS and once in its slot


@dataclass(frozen=True)
class Shape:
    items: int
    dim: int
    lists: int
    bits: int
    """For each dimension of an item's code."""

    @property
    def exact(self) -> bool:
        return self.bits == 16

    @property
    def kind(self) -> str:
        return "exact" if self.exact else f"IVF,SQ{self.bits}"

    @property
    def width(self) -> int:
        """Codes are padded with zeros: FAISS scans 65 dimensions ten times slower than 80."""
        return -(-self.dim // 16) * 16

    @property
    def bytes(self) -> int:
        codes = self.items * (self.width * self.bits // 8 + ID_BYTES)
        return codes + self.lists * self.width * 4


def choose(items: int, dim: int, settings: Index) -> Shape:
    """The most precise index that fits. It needs only counts, so call it before any work."""
    lists = max(1, round(2 * math.sqrt(items)))
    shapes = [Shape(items, dim, lists, 8), Shape(items, dim, lists, 4)]
    if items <= settings.exact_up_to:
        shapes.insert(0, Shape(items, dim, 1, 16))
    for shape in shapes:
        if shape.bytes <= settings.memory_gb * 1e9:
            return shape
    raise InputError(
        f"index.memory_gb is {settings.memory_gb:g}, but {items:,} items of {dim} dimensions need "
        f"{min(shape.bytes for shape in shapes) / 1e9:.3g} GB at the strongest compression.\n"
        "Raise index.memory_gb or lower model.dim."
    )
