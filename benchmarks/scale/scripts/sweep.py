"""Recall against latency, over a search's two settings. It runs in any environment with NumPy."""

import time
from collections.abc import Callable, Sequence

import numpy as np

OVERSAMPLINGS = (1.5, 3, 6, 12)
ENOUGH = 0.955
SLOWEST_MS = 30


def measure(ask: Callable, users: np.ndarray, exact: Sequence[np.ndarray]) -> dict:
    """The second of two passes, so that nothing is read from disk."""
    for _ in range(2):
        times, answers = [], []
        for user in users:
            started = time.perf_counter()
            answers.append(ask(user))
            times.append(time.perf_counter() - started)
    recalls = [np.isin(best, rows).mean() for best, rows in zip(exact, answers, strict=True)]
    return {"ms": 1000 * float(np.median(times)), "recall": float(np.mean(recalls))}


def sweep(
    searcher: Callable[[int, float], Callable],
    users: np.ndarray,
    exact: Sequence[np.ndarray],
    lists: int,
    oversamplings: Sequence[float] = OVERSAMPLINGS,
) -> list[dict]:
    """`searcher(lists to visit, how many times k to rescore)` gives a function of a user."""
    points: list[dict] = []
    for oversampling in oversamplings:
        visited, before = max(1, lists // 200), 0.0
        while True:
            points.append(
                last := measure(searcher(min(visited, lists), oversampling), users, exact)
            )
            fastest = min([p["ms"] for p in points if p["recall"] >= ENOUGH], default=SLOWEST_MS)
            is_stuck = 0.5 < last["recall"] < before + 0.001
            if last["ms"] >= fastest or visited >= lists or is_stuck:
                break
            visited, before = int(visited * 1.5) + 1, last["recall"]
    return points
