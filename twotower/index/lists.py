"""A version's index and vectors, mapped from disk, and the two ways to score a list's items."""

from pathlib import Path
from typing import Any, NamedTuple, cast

import faiss
import numpy as np

from twotower.arrays import WORD, memory_map, unpack
from twotower.errors import DamagedError
from twotower.index.exact import NO_HITS, NO_ROWS, dot, scan, top
from twotower.index.merge import INDEX, SLOTS
from twotower.index.slots import Slots, Subset

VECTORS = "vectors.npy"
UNLISTED = "unlisted.npy"
SPARSE = 0.15  # below this share of a list, fetching its members beats scanning all its codes


class Candidates(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    """The place of each one's list in the order of the visit."""


NO_CANDIDATES = Candidates(*NO_HITS, NO_ROWS)


class Lists:
    def __init__(self, folder: Path) -> None:
        self.vectors = memory_map(folder / VECTORS)
        self.unlisted = memory_map(folder / UNLISTED)
        self.index = cast(Any, faiss.read_index(str(folder / INDEX), faiss.IO_FLAG_MMAP_IFC))
        self.items: int = self.index.ntotal
        self._codec = self.index.sq
        self._centroids = self.index.quantizer.reconstruct_n(0, self.index.nlist)
        entries, numbers = self.index.invlists, range(self.index.nlist)
        self._codes = [entries.get_codes(number) for number in numbers]
        sizes = np.array([entries.list_size(number) for number in numbers])
        self.slots = Slots(memory_map(folder / SLOTS), sizes)
        if (
            self.items + len(self.unlisted) != len(self.vectors)
            or len(self.slots.rows) != self.slots.bounds[-1] * WORD
            or self.index.d < self.vectors.shape[1]
        ):
            raise DamagedError(f"{folder}: the index and the vectors differ in size.")

    def widen(self, query: np.ndarray) -> np.ndarray:
        wide = np.zeros(self.index.d, np.float32)
        wide[: len(query)] = query
        return wide

    def promise(self, query: np.ndarray) -> np.ndarray:
        """Each list's mean score. BLAS would wake its threads for this; FAISS does not."""
        count, width = self._centroids.shape
        scores, wide = np.empty(count, np.float32), self.widen(query)
        pointers = map(faiss.swig_ptr, (scores, wide, self._centroids))
        faiss.fvec_inner_products_ny(*pointers, width, count)  # type: ignore[attr-defined]
        return scores

    def best(
        self, query: np.ndarray, lists: np.ndarray, means: np.ndarray, k: int, within: Subset | None
    ) -> Candidates:
        """Candidates for the top k of some lists, whose mean scores are given."""
        if not within:
            return self._by_code(query, lists, means, k, None)
        sparse = within.counts[lists] < SPARSE * self.slots.sizes[lists]
        few, many = np.flatnonzero(sparse), np.flatnonzero(~sparse)
        fetched = self._by_vector(query, lists[few], k, within)
        scanned = self._by_code(query, lists[many], means[many], k, within)
        return Candidates(
            np.concatenate([fetched.rows, scanned.rows]),
            np.concatenate([fetched.scores, scanned.scores]),
            np.concatenate([few[fetched.ranks], many[scanned.ranks]]),
        )

    def _by_vector(
        self, query: np.ndarray, lists: np.ndarray, k: int, within: Subset
    ) -> Candidates:
        if not len(lists):
            return NO_CANDIDATES
        rows = self.slots.members(within, self.slots.words(lists))
        scores = dot(self.vectors.take(rows, axis=0), query)
        places = top(scores, k)
        ranks = within.counts[lists].cumsum().searchsorted(places, "right")
        return Candidates(rows[places], scores[places], ranks)

    def _by_code(
        self, query: np.ndarray, lists: np.ndarray, means: np.ndarray, k: int, within: Subset | None
    ) -> Candidates:
        if not len(lists):
            return NO_CANDIDATES
        words, lengths = self.slots.words(lists), self.slots.lengths[lists]
        scores = self._scan(self.widen(query), lists, lengths)
        scores.reshape(-1, WORD)[...] += means.repeat(lengths)[:, None]
        if within:
            allowed = np.flatnonzero(unpack(within.bits[words]))
            places = allowed[top(scores[allowed], k)]
        else:
            places = top(scores, k)
        ranks = lengths.cumsum().searchsorted(places >> 6, "right")
        return Candidates(self.slots.rows_at(words, places), scores[places], ranks)

    def _scan(self, query: np.ndarray, lists: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Score every slot. One partition afterwards is far cheaper than FAISS's heap of k."""
        starts = (lengths.cumsum() - lengths) * WORD
        scores = np.full(lengths.sum() * WORD, -np.inf, np.float32)
        codes = map(self._codes.__getitem__, lists.tolist())
        sizes = self.slots.sizes[lists].tolist()
        scan(self._codec, query, zip(codes, sizes, starts.tolist(), strict=True), scores)
        return scores
