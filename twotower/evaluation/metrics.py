"""How good lists are, given the items that their users went on to take: the targets."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from twotower.version.quality import Estimate

MIN_USERS = 30
"""A mean over fewer users than this is too noisy to act on."""
Targets = Mapping[Any, float]
"""One user's: each item, as an id or a row, with its weight, which is over 0."""


def measure(
    lists: Sequence[Sequence[Hashable]], targets: Sequence[Targets], ks: Sequence[int]
) -> dict[str, np.ndarray]:
    """Each user's "recall@k" and "ndcg@k". No score is looked at, so NaN cannot flatter a list.

    Recall is the share of the targets' weight in the first k places. NDCG is the normalised
    discounted cumulative gain: 1 if the targets come first, heaviest first, and 0 if none is in.
    """
    longest = max(ks)
    found, ideal = np.zeros((2, len(targets), longest))
    for user, (ranked, wanted) in enumerate(zip(lists, targets, strict=True)):
        found[user, : len(ranked)] = [wanted.get(item, 0) for item in ranked[:longest]]
        ideal[user, : len(wanted)] = sorted(wanted.values(), reverse=True)[:longest]
    totals = np.array([sum(wanted.values()) for wanted in targets])
    discounts = 1 / np.log2(np.arange(longest) + 2)
    metrics = {}
    for k in ks:
        metrics[f"recall@{k}"] = found[:, :k].sum(axis=1) / totals
        metrics[f"ndcg@{k}"] = found[:, :k] @ discounts[:k] / (ideal[:, :k] @ discounts[:k])
    return metrics


def user_weights(targets: Sequence[Targets]) -> np.ndarray:
    """In a mean, a user counts by their heaviest target: a buyer more than one who only looked."""
    return np.array([max(wanted.values()) for wanted in targets])


def mean_ndcg(lists: Sequence[Sequence[Hashable]], targets: Sequence[Targets], k: int) -> float:
    return estimate(measure(lists, targets, [k])[f"ndcg@{k}"], user_weights(targets)).value


def estimate(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """The weighted mean of one value for each user, with two standard errors as its noise."""
    mean = np.average(values, weights=weights)
    return Estimate(
        value=mean, noise=2 * standard_error((values - mean) * weights / weights.mean())
    )


def standard_error(values: np.ndarray) -> float:
    """Of their mean."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
