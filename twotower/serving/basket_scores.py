"""How well items complete a basket. `docs/complements.md` has the reasoning and the figures.

The stored baskets that are most like the given one vote for their other items, as in session-based
nearest neighbours. Items are named by their numbers in `Baskets`.
"""

from typing import NamedTuple

import numpy as np

from twotower.arrays import find
from twotower.version.baskets import Baskets

NEIGHBOURS = 500
RARITY, RARITY_SHRINKAGE = 0.3, 10  # a match counts for (the item's baskets + 10) ** -0.3
PAIR_WEIGHT, PAIR_POWER = 0.2, 3
FAMILIAR_GAIN = 2.0  # a basket of nothing but the user's own items gets this many more votes


class Weighted(NamedTuple):
    """Distinct ascending numbers, of items or of baskets, with a weight or a score for each."""

    numbers: np.ndarray
    weights: np.ndarray


def sum_by(numbers: np.ndarray, weights: np.ndarray) -> Weighted:
    """Numbers [7, 3, 7] with weights [1, 2, 4] give [3, 7] with [2, 5]."""
    distinct, positions = np.unique(numbers, return_inverse=True)
    return Weighted(distinct, np.bincount(positions, weights, len(distinct)).astype(float))


def highest(found: Weighted, count: int) -> Weighted:
    if len(found.numbers) <= count:
        return found
    best = np.sort(found.weights.argpartition(-count)[-count:])
    return Weighted(found.numbers[best], found.weights[best])


def complement_scores(baskets: Baskets, given: np.ndarray, size: int, own: Weighted) -> Weighted:
    """The items that are with the given ones more often than by chance, and their scores.

    `given` stands for a basket of `size` items. `own` has how often the user has had each item.
    """
    neighbours, weights = _neighbours(baskets, given)
    owners, items, values = baskets.contents.take(neighbours)
    if len(own.numbers):
        familiar = np.bincount(owners, find(own.numbers, items) >= 0) / np.bincount(owners)
        weights = weights * (1 + FAMILIAR_GAIN * familiar)
    votes = weights[owners] * values
    voted = sum_by(items, votes / votes.sum())
    # A bestseller is in many baskets whatever else they hold, so only votes beyond its share count.
    # The list for a lone item is read as what goes with that item, and there it takes twice that.
    beyond_chance = voted.weights - (1 + size**-2) * baskets.shares[voted.numbers]

    # In a large basket, the votes drown a partner that only one of its items has.
    _, partners, shares = baskets.pairs.take(given)
    paired = PAIR_WEIGHT * shares**PAIR_POWER
    items, scores = sum_by(np.append(voted.numbers, partners), np.append(beyond_chance, paired))
    scores *= 1 + np.append(own.weights, 0)[find(own.numbers, items)]
    wanted = (scores > 0) & (find(given, items) < 0)
    return Weighted(items[wanted], scores[wanted])


def _neighbours(baskets: Baskets, given: np.ndarray) -> Weighted:
    """The baskets most like the given one, each with the square of its likeness."""
    owners, found, values = baskets.newest.take(given)
    rarity = (baskets.newest.lengths(given) + RARITY_SHRINKAGE) ** -RARITY
    found, overlap = sum_by(found, rarity[owners] * values)
    return highest(Weighted(found, (overlap * baskets.weights[found]) ** 2), NEIGHBOURS)


def likeliest_causes(baskets: Baskets, given: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each item, the given one with which it shares the largest part of the baskets, or -1."""
    causes, found, _ = baskets.newest.take(given)
    owners, others, _ = baskets.contents.take(found)
    distinct, positions = np.unique(items, return_inverse=True)
    columns = find(distinct, others)
    together = np.zeros((len(given) + 1, len(distinct)))  # the first line is for no cause
    parts = 1 / (baskets.newest.lengths(given) + RARITY_SHRINKAGE)
    lines = causes[owners[columns >= 0]]
    np.add.at(together, (lines + 1, columns[columns >= 0]), parts[lines])
    return np.append(-1, given)[together.argmax(axis=0)[positions]]
