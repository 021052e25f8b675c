"""How good a list is, given the items that its user went on to take: the targets."""

from collections.abc import Collection, Sequence

import numpy as np

MIN_USERS = 30
"""A mean over fewer users than this is too noisy to act on."""


def recall(ranked: Collection, targets: Collection) -> float:
    """The share of the targets in the list. It looks at no score, so NaN cannot flatter it."""
    return len(set(targets).intersection(ranked)) / len(targets)


def ndcg(ranked: Sequence, targets: Collection, k: int = 10) -> float:
    """Normalised discounted cumulative gain: 1 if the targets come first, and 0 if none is in."""
    gains, wanted = 1 / np.log2(np.arange(k) + 2), set(targets)
    hits = [position for position, item in enumerate(ranked[:k]) if item in wanted]
    return float(gains[hits].sum() / gains[: len(targets)].sum())


def standard_error(values: np.ndarray) -> float:
    """Of their mean."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
