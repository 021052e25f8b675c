"""How good a list is, given the items that its user went on to take: the targets."""

from collections.abc import Collection, Sequence

import numpy as np

MIN_USERS = 30
"""A mean over fewer users than this is too noisy to act on."""


def recall(ranked: Collection, targets: Collection) -> float:
    """The share of the targets in the list. It looks at no score, so NaN cannot flatter it."""
    return len(set(targets).intersection(ranked)) / len(targets)


def weighted_recall(ranked: Collection, targets: Sequence, weights: np.ndarray) -> float:
    """The share of the targets' weight that is in the list."""
    found = set(ranked)
    return float(np.average([target in found for target in targets], weights=weights))


def ndcg(
    ranked: Sequence, targets: Collection, k: int = 10, weights: np.ndarray | None = None
) -> float:
    """Normalised discounted cumulative gain: 1 if the targets come first, and 0 if none is in.

    With `weights`, which are the targets' gains, the heavier must come before the lighter.
    """
    gains = dict(zip(targets, np.ones(len(targets)) if weights is None else weights, strict=True))
    found, best = [gains.get(item, 0) for item in ranked[:k]], sorted(gains.values())[::-1][:k]
    discounts = 1 / np.log2(np.arange(k) + 2)
    return float(discounts[: len(found)] @ found / (discounts[: len(best)] @ best))


def standard_error(values: np.ndarray) -> float:
    """Of their mean."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
