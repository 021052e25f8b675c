"""Exact scores over the stored half-precision vectors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import faiss
import numpy as np

BLOCK = 65_536  # rows widened to float32 at a time
QUERIES = 64  # queries scored against a block at a time
ROUNDING = 1e-5  # relative: two kernels add up a dot product in different orders
LOWEST = np.finfo(np.float32).min  # above -inf, which marks what may not be returned
NO_ROWS = np.empty(0, np.int64)


class Hits(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray


NO_HITS = Hits(NO_ROWS, np.empty(0, np.float32))


def scan(
    codec: Any,
    query: np.ndarray,
    runs: Iterable[tuple[Any, int, int]],
    scores: np.ndarray,
) -> None:
    """Score runs of codes with FAISS's kernel: each is a pointer, a count and a place in scores."""
    kernel = codec.select_InvertedListScanner(faiss.METRIC_INNER_PRODUCT, None, False, None, False)
    try:
        kernel.set_query(faiss.swig_ptr(query))
        for codes, count, place in runs:
            kernel.distances_to_codes(count, codes, faiss.swig_ptr(scores[place:]))
    finally:
        # Python does not own the kernel, and setting `thisown` corrupts SWIG's reference counts.
        type(kernel).__swig_destroy__(kernel)


def dot(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    """float16 [n, dim] times float32 [dim], on one thread and with no widened copy."""
    codec = faiss.ScalarQuantizer(len(query), faiss.ScalarQuantizer.QT_fp16)
    scores = np.empty(len(vectors), np.float32)
    scan(codec, query, [(faiss.swig_ptr(vectors.view(np.uint8)), len(vectors), 0)], scores)
    return scores


def top(scores: np.ndarray, k: int) -> np.ndarray:
    """Where the k highest scores are, and any that tie with the last; never NaN or -inf."""
    if k >= len(scores):
        return np.flatnonzero(scores >= LOWEST)
    highest = np.partition(scores, -k)[-k:]
    if np.isnan(highest).any():
        return top(np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf), k)
    places = np.flatnonzero(scores >= max(floor(highest[0]), LOWEST))
    if len(places) > 2 * k + 1000:  # items with no features and no events all share one vector
        tied = scores[places] == highest[0]
        return places[(scores[places] > highest[0]) | tied & (tied.cumsum() <= k)]
    return places


def floor(score: float) -> float:
    """The lowest score that ties with this one."""
    return score * (1 - ROUNDING if score > 0 else 1 + ROUNDING)


def outside(rows: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Which rows are not among the sorted `excluded`."""
    if not len(excluded):
        return np.ones(len(rows), np.bool_)
    return excluded.take(excluded.searchsorted(rows), mode="clip") != rows


def ranked(
    vectors: np.ndarray, query: np.ndarray, rows: np.ndarray, k: int, excluded: np.ndarray = NO_ROWS
) -> Hits:
    """The best k of a shortlist, best first. Every search ends here, so all agree on order."""
    rows = np.sort(rows[outside(rows, excluded)])
    scores = dot(vectors.take(rows, axis=0), query)
    # One integer sort of (score descending, place) is several times faster than a stable argsort.
    bits = (-scores).view(np.int32).astype(np.int64)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | np.arange(len(rows))
    order = np.sort(keys)[:k] & 0xFFFFFFFF
    return Hits(rows[order], scores[order])


def shortlists(
    vectors: np.ndarray, queries: np.ndarray, depths: Sequence[int], barred: np.ndarray
) -> list[np.ndarray]:
    """Each query's best rows, to its depth, in one pass over the vectors. `barred` is sorted."""
    found = [NO_HITS] * len(queries)
    floors = [LOWEST] * len(queries)
    for start in range(0, len(vectors), BLOCK):
        block = vectors[start : start + BLOCK].astype(np.float32)
        skipped = barred[slice(*barred.searchsorted([start, start + len(block)]))] - start
        for first in range(0, len(queries), QUERIES):
            table = queries[first : first + QUERIES] @ block.T
            table[:, skipped] = -np.inf
            for i, scores in enumerate(table, first):
                new = np.flatnonzero(scores >= floors[i]) if start else top(scores, depths[i])
                rows = np.concatenate([found[i].rows, new + start])
                merged = np.concatenate([found[i].scores, scores[new]])
                best = top(merged, depths[i]) if start else slice(None)
                found[i] = Hits(rows[best], merged[best])
                if len(found[i].rows) >= depths[i]:
                    floors[i] = found[i].scores.min()
    return [hits.rows for hits in found]
