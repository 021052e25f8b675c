"""Cut the `sequences` table into baskets, and write what `baskets` describes.

The table is read a batch at a time and only the newest MAX_EVENTS are kept, so memory does not
follow the log's size. A re-embed keeps the events, and so finds the same baskets in its own rows.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from twotower.arrays import concat_ranges
from twotower.event_types import EventTypes
from twotower.version.baskets import Baskets, Sparse, save_baskets
from twotower.version.influence import counted, within_limit
from twotower.version.sequences import FlatEvents, read_sequences

GAP = 30 * 60 * 1_000_000  # in microseconds: a longer pause starts a new basket
MAX_SIZE = 100  # a basket of more events is cut into pieces, so that it never costs its square
MAX_EVENTS = 10_000_000
MAX_BASKETS_OF_ITEM = 500
SIZE_SHRINKAGE = 6  # added to a basket's size, so that a chance pair does not outweigh full baskets
PAIR_SHRINKAGE = 3  # added to the weight of an item's baskets, so that a few count for little
OLDEST_WEIGHT = 0.7  # as a share of the newest basket's
OLDEST_WEIGHT_IN_SHARES = 0.06  # what sells changes faster than what goes together
MIN_PAIR_SHARE = 0.1
BLOCK_EVENTS = 100_000  # events whose pairs are counted at a time


class TimedBaskets(NamedTuple):
    contents: csr_array
    """[baskets, catalogue rows]"""
    counted: csr_array
    """The same, with only the events that count: a user's first on an item in each week."""
    times: np.ndarray

    def take(self, chosen: np.ndarray) -> "TimedBaskets":
        return TimedBaskets(*(part[chosen] for part in self))


def write_baskets(version: Path, sequences: Path, rows: int, types: EventTypes) -> None:
    batches = (batch.events() for batch in read_sequences(sequences))
    save_baskets(version, learn_baskets(batches, rows, types))


def learn_baskets(batches: Iterable[FlatEvents], rows: int, types: EventTypes) -> Baskets:
    kept: list[TimedBaskets] = []
    for events in batches:
        kept.append(_cut(events, rows, types))
        if sum(part.contents.nnz for part in kept) > 2 * MAX_EVENTS:
            kept = [_newest(kept)]
    found = _newest(kept)
    used = np.flatnonzero(np.bincount(found.contents.indices))
    contents, by_item = found.contents[:, used], found.counted[:, used].T.tocsr()

    # Age is measured in baskets and not in days, so it means the same on a quiet and a busy site.
    recency = np.geomspace(1, OLDEST_WEIGHT, len(found.times), dtype=np.float32)
    weights = recency / np.sqrt(np.diff(contents.indptr) + SIZE_SHRINKAGE, dtype=np.float32)
    totals = by_item @ np.geomspace(1, OLDEST_WEIGHT_IN_SHARES, len(recency), dtype=np.float32)
    shares = totals / totals.sum()
    newest = _first_of_each_line(by_item, MAX_BASKETS_OF_ITEM)
    pairs = _pairs(newest, contents, weights, shares)
    matrices = (Sparse(each.indptr, each.indices, each.data) for each in (contents, newest, pairs))
    return Baskets(used, shares, weights, *matrices)


def _cut(events: FlatEvents, rows: int, types: EventTypes) -> TimedBaskets:
    """The baskets of two items or more. An item counts once, by its heaviest event.

    One user's events at 10:00, 10:00, 10:20 and 12:00 give one basket of three.
    """
    usable = within_limit(events) & (events.weights > 0)
    events, counts = events.take(usable), counted(events)[usable]
    positions = np.arange(len(events.users))
    is_first = (np.diff(events.users, prepend=-1) != 0) | (np.diff(events.times, prepend=0) > GAP)
    is_first |= (positions - np.maximum.accumulate(positions * is_first)) % MAX_SIZE == 0
    baskets, times = is_first.cumsum() - 1, events.times[is_first]
    cells, cell_of = np.unique(baskets << 32 | events.items, return_inverse=True)

    def heaviest(weights: np.ndarray) -> csr_array:
        values = np.zeros(len(cells), np.float32)
        np.maximum.at(values, cell_of, weights / types.weights.max())
        kept = cells[values > 0]
        where = (kept >> 32).astype(np.int32), kept.astype(np.int32)
        return csr_array((values[values > 0], where), (len(times), rows))

    found = TimedBaskets(heaviest(events.weights), heaviest(events.weights * counts), times)
    return found.take(np.flatnonzero(np.diff(found.contents.indptr) > 1))


def _newest(parts: Sequence[TimedBaskets]) -> TimedBaskets:
    """The newest baskets, with at most MAX_EVENTS items in all, newest first."""
    contents, counts, times = zip(*parts, strict=True)
    found = TimedBaskets(vstack(contents, "csr"), vstack(counts, "csr"), np.concatenate(times))
    order = (-found.times).argsort(kind="stable")
    return found.take(order[np.diff(found.contents.indptr)[order].cumsum() <= MAX_EVENTS])


def _first_of_each_line(matrix: csr_array, most: int) -> csr_array:
    lengths = np.minimum(np.diff(matrix.indptr), most)
    kept = concat_ranges(matrix.indptr[:-1], lengths)
    indptr = np.append(0, lengths.cumsum()).astype(np.int32)
    return csr_array((matrix.data[kept], matrix.indices[kept], indptr), matrix.shape)


def _pairs(
    newest: csr_array, contents: csr_array, weights: np.ndarray, shares: np.ndarray
) -> csr_array:
    """If 30% of an item's baskets hold milk, and 25% of any baskets as large do, that is 0.05."""
    totals = newest @ weights + PAIR_SHRINKAGE
    companions = newest @ (weights * (contents.sum(axis=1) - 1).clip(0)) / totals
    firsts = newest.indptr.searchsorted(np.arange(0, newest.nnz, BLOCK_EVENTS))
    blocks = [csr_array((0, len(shares)), dtype=np.float32)]
    for first, end in zip(firsts, [*firsts[1:], len(shares)], strict=False):
        block = newest[first:end]
        block.data *= weights[block.indices]
        together = block @ contents
        items = np.arange(first, end).repeat(np.diff(together.indptr))
        others = together.indices
        together.data = together.data / totals[items] - companions[items] * shares[others]
        together.data *= (together.data >= MIN_PAIR_SHARE) & (items != others)
        together.eliminate_zeros()
        blocks.append(together.copy())  # frees the space of what was dropped
    return vstack(blocks, "csr")
