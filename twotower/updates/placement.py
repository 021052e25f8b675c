"""Places an item that has no features among the other items of the users who took it."""

import numpy as np
from scipy.sparse import csr_array

from twotower.updates.recent import WeightedEvents, later_alike
from twotower.updates.takers import Timelines

MAX_TAKERS = 20_000
"""Over all items. Each has an equal part, so the rare ones are all placed."""
STEP_DECAY = 0.7  # the weight of an event, against one that is a step nearer to the item's
ROUNDS = 3  # an item that was only taken with other new ones is placed once those are
CENTRING = 0.5
"""How much of the mean of all takers is taken out. Left in, it makes all new items alike."""


def placing_events(events: WeightedEvents, is_featureless: np.ndarray) -> np.ndarray:
    """The ascending positions of the newest events of each featureless item."""
    theirs = np.flatnonzero(is_featureless[events.items])
    rank = later_alike(events.items[theirs])
    return np.sort(theirs[np.lexsort([-events.weights[theirs], rank])[:MAX_TAKERS]])


def placed(taken: Timelines, weights: np.ndarray, tastes: np.ndarray) -> np.ndarray:
    """`tastes` [taken.rows, dim - 1], with the items of the chosen events placed, at unit length.

    Those start as zeros, and stay so if no user links them to an item that has a place.
    """
    targets, items = np.unique(taken.items[taken.chosen], return_inverse=True)
    links = csr_array((len(targets), len(tastes)), dtype=np.float32)
    for positions, lengths in (taken.before(), taken.after()):
        event = np.repeat(np.arange(len(lengths)), lengths)
        near = weights[event] * STEP_DECAY ** np.abs(positions - taken.chosen[event])
        near *= taken.items[positions] != targets[items[event]]
        cells = items[event], taken.items[positions]
        links += csr_array((near.astype(np.float32), cells), links.shape)
    tastes, has_place = tastes.copy(), np.count_nonzero(tastes, axis=1) > 0
    for _ in range(ROUNDS):
        sums, totals = links @ tastes, links @ has_place
        sums -= CENTRING * totals[:, None] * sums.sum(0) / (totals.sum() or 1)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        tastes[targets], has_place[targets] = sums / np.maximum(lengths, 1e-20), totals > 0
    return tastes
