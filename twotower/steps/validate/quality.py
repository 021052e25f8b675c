"""The gate's checks of recall on held-out events. Each compares two lists user by user."""

from datetime import timedelta

import numpy as np

from twotower.store.records import Check, Quality

MIN_USERS = 30
MEMORY = timedelta(days=30)


def standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))


def too_few(name: str, users: int) -> Check:
    message = f"too few held-out events to judge: {users} users have some, of {MIN_USERS} needed"
    return Check(name=name, passed=None, message=message)


def against_bestsellers(model: np.ndarray, bestsellers: np.ndarray, k: int) -> Check:
    if len(model) < MIN_USERS:
        return too_few("bestsellers", len(model))
    under_half = model.mean() < bestsellers.mean() / 2
    # Two hits against five is under half too, and means nothing.
    clearly_worse = (bestsellers - model).mean() > 2 * standard_error(bestsellers - model)
    return Check(
        name="bestsellers",
        passed=not (under_half and clearly_worse),
        message=f"recall@{k} is {model.mean():.3f}; last week's bestsellers get "
        f"{bestsellers.mean():.3f}, and half of that is needed",
    )


def against_live(model: np.ndarray, live: np.ndarray, k: int, tolerance: float) -> Check:
    if len(model) < MIN_USERS:
        return too_few("live version", len(model))
    floor = (1 - tolerance) * live.mean() - 2.5 * standard_error(model - live)
    return Check(
        name="live version",
        passed=bool(model.mean() >= floor),
        message=f"recall@{k} is {model.mean():.3f}; the live version gets {live.mean():.3f}, "
        f"and {max(0, floor):.3f} is needed after tolerance and noise",
    )


def decline(tonight: Quality, earlier: list[Quality], tolerance: float) -> Check:
    """Small losses that each pass the live version's check add up; the bestsellers stay put."""
    if not earlier:
        return Check(name="slow decline", passed=None, message="no earlier night to compare with")

    def lead(night: Quality) -> float:
        return night.recall - night.bestsellers

    # The best of many noisy nights is partly luck, so each counts at its lower bound.
    best = max(earlier, key=lambda night: lead(night) - 2 * night.noise)
    floor = lead(best) - 2 * (best.noise + tonight.noise) - tolerance * best.recall
    return Check(
        name="slow decline",
        passed=lead(tonight) >= floor,
        message=f"the lead over the bestsellers is {lead(tonight):+.3f}; it was {lead(best):+.3f} "
        f"on {best.as_of:%Y-%m-%d}, and {floor:+.3f} is needed after tolerance and noise",
    )
