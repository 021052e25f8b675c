"""What a dislike does to a query: negative relevance feedback, as in Rocchio (1971).

It is a rule, and is not learnt. People who rate a horror film with one star still go on to watch
more horror than others do, so a model that predicted their events would raise its neighbours.
"""

import numpy as np

from twotower.event_types import EventTypes


def dislike_shift(
    vectors: np.ndarray, codes: np.ndarray, types: EventTypes, positive: int, scale: float
) -> np.ndarray:
    """What to add to a query, from the `vectors` [dislikes, dim] and type `codes` of its dislikes.

    Each item's score falls in proportion to its cosine with them, by `scale` at most. One dislike
    says less beside many `positive` events, and less if its type weighs little beside the heaviest.
    """
    strengths = np.sqrt(np.minimum(-types.weights[codes] / types.weights.max(), 1))
    total = (strengths[:, None] * vectors).sum(0) / np.sqrt(positive + len(codes))
    total[-1] = 0  # popularity is no part of what an item is like
    return (-scale * total / max(1, np.linalg.norm(total))).astype(np.float32)
