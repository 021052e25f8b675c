"""A search in which some sets of items get a bonus.

The index orders items by their plain scores. So the items are split into cells whose members all
get the same bonus, each cell is searched by itself, and the answers are merged.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from twotower.errors import InputError
from twotower.index.exact import NO_HITS, Hits
from twotower.index.lists import InvertedIndex
from twotower.index.search import Query, SearchBudget, best_of, passes, search
from twotower.index.slots import Slots, Subset

MAX_CELLS = 32


def boosted_search(
    index: InvertedIndex, budget: SearchBudget, queries: Sequence[Query]
) -> list[Hits]:
    plain = iter(search(index, budget, [query for query in queries if not query.boosts]))
    return [_merged(index, budget, q) if q.boosts else next(plain) for q in queries]


def bonuses(slots: Slots, query: Query, rows: np.ndarray) -> np.ndarray:
    """What the boosts add to these items' scores."""
    total = np.zeros(len(rows), np.float32)
    for boost in query.boosts:
        total[passes(slots, query.beside, boost.within, rows)] += boost.bonus
    return total


def _merged(index: InvertedIndex, budget: SearchBudget, query: Query) -> Hits:
    cells = _cells(index.slots, query)
    parts = [query._replace(within=cell, boosts=()) for cell, _ in cells]
    found = zip(search(index, budget, parts), cells, strict=True)
    raised = (Hits(hits.rows, hits.scores + np.float32(bonus)) for hits, (_, bonus) in found)
    return reduce(partial(best_of, k=query.k), raised, NO_HITS)


def _cells(slots: Slots, query: Query) -> list[tuple[Subset, float]]:
    cells = [(query.within or slots.subset(slots.filled), 0.0)]
    for members, bonus in query.boosts:
        halves = []
        for cell, so_far in cells:
            is_member = np.isin(cell.beside, members.beside, assume_unique=True)
            inside = slots.subset(cell.bits & members.bits, cell.beside[is_member])
            outside = slots.subset(cell.bits & ~members.bits, cell.beside[~is_member])
            halves += [(inside, so_far + bonus), (outside, so_far)]
        cells = [(cell, total) for cell, total in halves if cell.total]
        if len(cells) > MAX_CELLS:
            raise InputError(
                f"boost: these overlap in more than {MAX_CELLS} ways, and each way needs a search. "
                "Give fewer, or join those of one factor into one `where` with a list."
            )
    return cells
