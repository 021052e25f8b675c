"""A reader on one thread: opening, memory, and `recommend` from history to ids under filters."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.scale.generate import CATEGORIES, DEPARTMENTS
from benchmarks.scale.pipeline import live
from twotower.serving.request import Request
from twotower.serving.retriever import Retriever
from twotower.serving.user_vectors import user_vectors
from twotower.serving.version import Version
from twotower.store.parts import read_column
from twotower.version.users import History

USERS = 1000
CHECKED = 50  # users whose answers are compared with the exact ones, for each filter
K = 500


def timed(ask: Callable, questions: Sequence) -> tuple[list, dict]:
    answers, seconds = [], []
    for question in questions:
        started = time.perf_counter()
        answers.append(ask(question))
        seconds.append(time.perf_counter() - started)
    median, p99 = 1000 * np.quantile(seconds, [0.5, 0.99])
    return answers, {"ms": median, "p99": p99}


def some_users(version: Version, count: int) -> tuple[list[History], np.ndarray]:
    """The last users in hash order. The index was tuned and verified on the first."""
    users = version.users
    histories = [users.history(row) for row in range(len(users) - count, len(users))]
    now = [int(version.plan.as_of.timestamp() * 1e6)] * count
    return histories, user_vectors(version.encoder, version.vectors, histories, now)


def reader(project: Path, _: int) -> dict:
    manifest, wheres = live(project)[1], request_filters(project)
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    retriever = Retriever(project / "store")
    opened, version = time.perf_counter() - started, retriever.current
    histories, users = some_users(version, USERS)
    requests = [Request(version.items.names(history.rows), k=K) for history in histories]

    def ask(request: Request) -> list[str]:
        return retriever.recommend_batch([request])[0].item_ids

    filters = {}
    for name, where in wheres.items():
        asked = [replace(request, where=where(request)) for request in requests]
        answers, filters[name] = timed(ask, asked)
        exact = retriever.recommend_batch([replace(r, exact=True) for r in asked[:CHECKED]])
        pairs = list(zip(answers, (result.item_ids for result in exact), strict=False))
        filters[name]["recall"] = np.mean([len({*a} & {*b}) / len(b) for a, b in pairs])
        filters[name]["short"] = sum(len(a) != len(b) for a, b in pairs)
    # The exact scans have touched every vector by now, so this is the most that a reader holds.
    resident = psutil.Process().memory_info().rss - before
    rng = np.random.default_rng(0)
    heavy = Request(version.items.names(rng.zipf(1.2, 1_000_000) % len(version.items)), k=K)
    return {
        "open_seconds": opened,
        "bytes": resident,
        "dim": manifest.stats.embed.dim,
        "filters": filters,
        "million_events": timed(ask, [heavy] * 3)[1],
        "scan": timed(partial(_scan, version.index.vectors.astype(np.float32)), users[:30])[1],
    }


def _scan(vectors: np.ndarray, user: np.ndarray) -> np.ndarray:
    scores = vectors @ user
    best = np.argpartition(scores, -K)[-K:]
    return best[np.argsort(-scores[best])]


def request_filters(project: Path) -> dict[str, Callable[[Request], dict | None]]:
    prices = np.sort(read_column(live(project)[0] / "catalog", "filter:price").to_numpy())
    rng = np.random.default_rng(0)

    def cheapest(share: float) -> Callable[[Request], dict]:
        return lambda _: {"price": {"lte": prices[int(share * len(prices))]}}

    def elsewhere(request: Request) -> dict:
        liked = {int(item[1:]) % CATEGORIES % DEPARTMENTS for item in request.history or ()}
        others = set(range(DEPARTMENTS)) - liked or {0}
        return {"department": [f"d{number}" for number in others]}

    return {
        "none": lambda _: None,
        "80% pass": lambda _: {"in_stock": True},
        "10% pass": cheapest(0.1),
        "1% pass": cheapest(0.01),
        "0.1% pass": cheapest(0.001),
        "3 items pass": lambda _: {"price": {"gte": prices[-3]}},
        "none of the user's departments": elsewhere,
        "stock, region and a new price each time": lambda _: {
            "in_stock": True,
            "region": ["EU", "UK"],
            "price": {"lt": rng.uniform(5, 100)},
        },
    }
