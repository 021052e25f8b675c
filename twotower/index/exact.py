"""Exact scores over the stored half-precision vectors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import faiss
import numpy as np

BLOCK = 65_536  # rows widened to float32 at a time
QUERIES_PER_BLOCK = 64  # queries scored against a block at a time
TIE_TOLERANCE = 1e-5  # relative: two kernels add up a dot product in different orders
LOWEST = np.finfo(np.float32).min  # above -inf, which marks what may not be returned
MAX_EXTRA_TIES = 1000  # beyond twice k; more ties than this are cut to k
NO_ROWS = np.empty(0, np.int64)


class Vectors(Protocol):
    """float16 item vectors by row: a version's stored array, or `index.beside.Beside`."""

    def take(self, rows: np.ndarray, /, axis: int) -> np.ndarray: ...


class Hits(NamedTuple):
    """Catalogue rows and their scores for one query."""

    rows: np.ndarray
    scores: np.ndarray


NO_HITS = Hits(NO_ROWS, np.empty(0, np.float32))


def scan(
    codec: Any,
    query: np.ndarray,
    runs: Iterable[tuple[Any, int, int]],
    scores: np.ndarray,
) -> None:
    """Score runs of codes with FAISS's kernel, writing into `scores`.

    A run is a pointer to codes, their count, and the position in `scores` of the first.
    """
    kernel = codec.select_InvertedListScanner(faiss.METRIC_INNER_PRODUCT, None, False, None, False)
    try:
        kernel.set_query(faiss.swig_ptr(query))
        for codes, count, position in runs:
            kernel.distances_to_codes(count, codes, faiss.swig_ptr(scores[position:]))
    finally:
        # Python does not own the kernel, and setting `thisown` corrupts SWIG's reference counts.
        type(kernel).__swig_destroy__(kernel)


def dot(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    """float16 [n, dim] times float32 [dim], on one thread and with no widened copy."""
    codec = faiss.ScalarQuantizer(len(query), faiss.ScalarQuantizer.QT_fp16)
    scores = np.empty(len(vectors), np.float32)
    scan(codec, query, [(faiss.swig_ptr(vectors.view(np.uint8)), len(vectors), 0)], scores)
    return scores


def top_positions(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k highest scores and of any ties, never of NaN or -inf.

    Scores [5, 1, 7, 5] and k = 2 give [0, 2, 3].
    """
    if k >= len(scores):
        return np.flatnonzero(scores >= LOWEST)
    highest = np.partition(scores, -k)[-k:]
    if np.isnan(highest).any():
        return top_positions(np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf), k)
    positions = np.flatnonzero(scores >= max(tie_threshold(highest[0]), LOWEST))
    # Items with no features and no events all share one vector, so ties can be very many.
    if len(positions) > 2 * k + MAX_EXTRA_TIES:
        tied = scores[positions] == highest[0]
        return positions[(scores[positions] > highest[0]) | tied & (tied.cumsum() <= k)]
    return positions


def tie_threshold(score: float) -> float:
    """The lowest score that ties with this one."""
    return score * (1 - TIE_TOLERANCE if score > 0 else 1 + TIE_TOLERANCE)


def not_in(rows: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Which rows are not among the sorted `excluded`."""
    if not len(excluded):
        return np.ones(len(rows), np.bool_)
    return excluded.take(excluded.searchsorted(rows), mode="clip") != rows


def exact_top_k(
    vectors: Vectors, query: np.ndarray, rows: np.ndarray, k: int, excluded: np.ndarray = NO_ROWS
) -> Hits:
    """The best k of a shortlist, best first. Every search ends here, so all agree on order."""
    rows = np.sort(rows[not_in(rows, excluded)])
    scores = dot(vectors.take(rows, axis=0), query)
    order = descending(scores)[:k]
    return Hits(rows[order], scores[order])


def descending(scores: np.ndarray) -> np.ndarray:
    """The positions of float32 scores, highest first, with ties in their order."""
    # One integer sort of (score descending, position) is much faster than a stable argsort.
    # Flipping a negative float's lower 31 bits makes its bits sort as the float does.
    bits = (-scores).view(np.int32).astype(np.int64)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | np.arange(len(scores))
    keys.sort()
    return keys & 0xFFFFFFFF


def exact_shortlists(
    vectors: np.ndarray, queries: np.ndarray, depths: Sequence[int], unlisted: np.ndarray
) -> list[np.ndarray]:
    """Each query's best rows, to its depth, in one pass over the vectors. `unlisted` is sorted."""
    found = [NO_HITS] * len(queries)
    thresholds = [LOWEST] * len(queries)
    for start in range(0, len(vectors), BLOCK):
        block = vectors[start : start + BLOCK].astype(np.float32)
        skipped = unlisted[slice(*unlisted.searchsorted([start, start + len(block)]))] - start
        for first in range(0, len(queries), QUERIES_PER_BLOCK):
            table = queries[first : first + QUERIES_PER_BLOCK] @ block.T
            table[:, skipped] = -np.inf
            for i, scores in enumerate(table, first):
                new = (
                    np.flatnonzero(scores >= thresholds[i])
                    if start
                    else top_positions(scores, depths[i])
                )
                rows = np.concatenate([found[i].rows, new + start])
                merged = np.concatenate([found[i].scores, scores[new]])
                best = top_positions(merged, depths[i]) if start else slice(None)
                found[i] = Hits(rows[best], merged[best])
                if len(found[i].rows) >= depths[i]:
                    thresholds[i] = found[i].scores.min()
    return [hits.rows for hits in found]
