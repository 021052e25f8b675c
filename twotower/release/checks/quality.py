"""The checks of recall on held-out events. Each argument holds one recall for each user."""

from datetime import timedelta

import numpy as np

from twotower.evaluation.metrics import MIN_USERS, standard_error
from twotower.version.quality import Quality
from twotower.version.verdict import Check

DECLINE = "slow decline"
DECLINE_PERIOD = timedelta(days=30)


def against_bestsellers(ours: np.ndarray, bestsellers: np.ndarray, k: int) -> Check:
    if len(ours) < MIN_USERS:
        return _too_few("bestsellers", len(ours))
    # With few hits, a version can fall under half by chance, so it must also be clearly worse.
    failed = ours.mean() < bestsellers.mean() / 2 and _is_clearly_above(bestsellers, ours)
    message = _comparison(ours, "Last week's bestsellers", bestsellers, k)
    if failed:
        message += " A version must reach half of the bestsellers' recall."
    return Check(name="bestsellers", passed=not failed, message=message)


def against_live(ours: np.ndarray, live: np.ndarray, k: int, tolerance: float) -> Check:
    if len(ours) < MIN_USERS:
        return _too_few("live version", len(ours))
    lowest = (1 - tolerance) * live.mean() - 2.5 * standard_error(ours - live)
    passed, message = bool(ours.mean() >= lowest), _comparison(ours, "The live version", live, k)
    if not passed:
        message += f" The lowest that [gate] tolerance and noise allow is {lowest:.3f}."
    return Check(name="live version", passed=passed, message=message)


def decline(tonight: Quality, earlier: list[Quality], tolerance: float) -> Check:
    """Small losses can each pass against the live version, and add up.

    Recall itself moves with the season, so this follows the lead over the bestsellers.
    """
    if not earlier:
        return Check(name=DECLINE, passed=None, message="no earlier night to compare with")

    def lead(night: Quality) -> float:
        return night.best_baseline.lead[f"recall@{night.ks[-1]}"].value

    def noise(night: Quality) -> float:
        return night.best_baseline.lead[f"recall@{night.ks[-1]}"].noise or 0

    # The best of many noisy nights is partly luck, so each counts at its lower bound.
    best = max(earlier, key=lambda night: lead(night) - noise(night))
    recall = best.ours.metrics[f"recall@{best.ks[-1]}"].value
    lowest = lead(best) - noise(best) - noise(tonight) - tolerance * recall
    passed = lead(tonight) >= lowest
    message = (
        f"The lead in recall over the bestsellers is {lead(tonight):+.3f}. "
        f"On {best.as_of:%Y-%m-%d} it was {lead(best):+.3f}."
    )
    if not passed:
        message += f" The lowest that [gate] tolerance and noise allow is {lowest:+.3f}."
    return Check(name=DECLINE, passed=passed, message=message)


def _too_few(name: str, users: int) -> Check:
    message = f"too few held-out events to judge: {users} users have some, of {MIN_USERS} needed"
    return Check(name=name, passed=None, message=message)


def _is_clearly_above(one: np.ndarray, other: np.ndarray) -> bool:
    """By more than two standard errors, with each user compared to themselves."""
    return bool((one - other).mean() > 2 * standard_error(one - other))


def _comparison(ours: np.ndarray, name: str, theirs: np.ndarray, k: int) -> str:
    conclusion = "The difference is within noise."
    if _is_clearly_above(ours, theirs):
        conclusion = "This version is better."
    elif _is_clearly_above(theirs, ours):
        conclusion = "This version is worse."
    return (
        f"recall@{k}: {ours.mean():.3f} ± {2 * standard_error(ours):.3f}. "
        f"{name}: {theirs.mean():.3f}. {conclusion}"
    )
