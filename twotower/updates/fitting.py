"""Fits the vector by which a rising item is found to the queries of the users who take it now.

The user tower weighs taste against popularity as the night taught it, and on a fast log much of
that taste only says which items were fresh. So raising an item's popularity is not enough. Here an
item's score is made `log(share) + log(lift)`: its forecast share of all events, and how much
likelier the query is among its takers than among all users. The lift is that of linear
discriminant analysis, with the item's own taste as its prior.
"""

import numpy as np
from scipy.sparse import csr_array

from twotower.updates.recent import WeightedEvents, later_alike

QUERIES, USER_QUERIES = 8000, 10
"""The newest events go through the user tower, but only a few of any one user."""
MIN_USERS = 200
"""Fewer say too little about what all queries are like."""
RIDGE = 1.0  # added to the variance of the queries, whose length is about 10
SCORING_RIDGE = 0.1
PRIOR_TAKERS = 15  # an item's takers weigh as much as its taste once it has this many
MEAN_QUERIES, MEAN_ITEMS = 500, 1000  # the samples for sums over all users and over all items


def query_events(events: WeightedEvents, is_timely: np.ndarray) -> np.ndarray:
    """Ascending positions. There are none unless enough users have come."""
    chosen = np.flatnonzero(is_timely & (later_alike(events.users) < USER_QUERIES))[-QUERIES:]
    return chosen if len(np.unique(events.users[chosen])) >= MIN_USERS else chosen[:0]


def lifts(queries: np.ndarray, takers: csr_array, tastes: np.ndarray) -> np.ndarray:
    """[items, dim]: vectors whose scores are log lifts. `takers` is [items, queries]."""
    centred = queries[:, :-1] - queries[:, :-1].mean(0)
    spread = centred.T @ centred / len(centred)
    sums, counts = takers @ centred, takers.sum(1)[:, None]
    # One number says how much of the items' tastes their takers bear out.
    expected = counts * (tastes @ spread)
    borne_out = np.clip(np.vdot(sums, tastes) / (np.vdot(expected, tastes) or 1), 0, 1)
    prior = borne_out * tastes
    surprise = sums - borne_out * expected
    inverse = np.linalg.inv(spread + RIDGE * np.eye(len(spread), dtype=np.float32))
    fitted = np.pad(prior + surprise @ inverse / (counts + PRIOR_TAKERS), ((0, 0), (0, 1)))
    sample = queries[:: len(queries) // MEAN_QUERIES + 1]
    log_means = _log_sum_exp(fitted @ sample.T) - np.log(len(sample))
    return fitted - log_means[:, None] * scoring(queries, np.ones(len(queries)))


def night_level(queries: np.ndarray, vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[dim]: what each query's scores have on top of `log(share) + log(lift)` at night.

    It is the log of the softmax's denominator. These items stand for all, by their night's shares.
    """
    top = np.argsort(-shares, kind="stable")[:MEAN_ITEMS]
    return scoring(queries, _log_sum_exp(queries @ vectors[top].T) - np.log(shares[top].sum()))


def scoring(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[dim]: the vector that comes closest to giving each query its score, by ridge regression."""
    gram = queries.T @ queries / len(queries) + SCORING_RIDGE * np.eye(queries.shape[1])
    return np.linalg.solve(gram, scores @ queries / len(queries)).astype(np.float32)


def _log_sum_exp(scores: np.ndarray) -> np.ndarray:
    """Of each row. SciPy's takes several times as long."""
    highest = scores.max(1)
    return highest + np.log(np.exp(scores - highest[:, None]).sum(1))
