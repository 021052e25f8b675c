"""Reordering hits by new scores, which may come from a caller's own function."""

import numpy as np
from numpy.typing import ArrayLike

from twotower.errors import InputError
from twotower.index.exact import Hits


def by_scores(hits: Hits, answer: ArrayLike) -> Hits:
    """The hits in the order of new scores. Equal scores keep their order."""
    try:
        scores = np.asarray(answer, np.float64)
    except (TypeError, ValueError):
        scores = np.empty(0)
    if scores.shape != hits.rows.shape or not np.isfinite(scores).all():
        raise InputError(
            f"scorer: it returned {answer!r:.60}. "
            f"Return one finite number for each of the {len(hits.rows)} candidates."
        )
    order = (-scores).argsort(kind="stable")
    return Hits(hits.rows[order], scores[order])
