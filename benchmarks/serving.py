"""On any project's live version: what ranking and HTTP add, and the export beside a loop."""

import argparse
import http.client
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.scale.server import post, serving
from twotower import Retriever
from twotower.config import load_config
from twotower.run import Run
from twotower.serving.request import Request
from twotower.steps.export.tables import export_lists, lists
from twotower.store.folder import Folder

USERS = 1000


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("config")
    args = parser.parse_args()
    config = load_config(args.config)
    retriever = Retriever(config.store)
    version = retriever.current
    users = version.users.ids.names(np.arange(min(USERS, len(version.users))))
    with serving(config.store) as port:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        ways = {
            "plain": lambda user: retriever.recommend(user_id=user, rank=False),
            "over HTTP": lambda user: post(connection, {"user_id": user, "rank": False}),
        } | ({"ranked": lambda user: retriever.recommend(user_id=user)} if version.ranker else {})
        times: dict[str, list[float]] = {name: [] for name in ways}
        for first in range(0, len(users), 50):  # in turns, so that all meet the same noise
            for name, ask in ways.items():
                times[name] += [1000 * seconds(partial(ask, user)) for user in users[first:][:50]]
        for name, taken in times.items():
            median, p99 = np.quantile(taken, [0.5, 0.99])
            print(f"k = 500, {name}: median {median:.2f} ms, p99 {p99:.1f} ms")

    request, run = Request(k=100, rank=False), Run(config, version.plan)
    loop = len(users) / seconds(
        lambda: [retriever.recommend(user_id=u, k=100, rank=False) for u in users]
    )
    batch = len(users) / seconds(lambda: list(lists(version, request, range(len(users)))))
    with tempfile.TemporaryDirectory() as scratch:
        cold, warm = (
            len(version.users)
            / seconds(lambda: export_lists(run, Folder(f"{scratch}/{n}"), request))  # noqa: B023
            for n in range(2)
        )
    print(f"k = 100, {len(version.users):,} users, {version.index.items:,} items; users a second:")
    rates = {
        "one task": batch,
        f"the job on {os.cpu_count()} cores": warm,
        "with Spark's start": cold,
    }
    print(
        f"  a loop {loop:,.0f}",
        *(f"  {n} {r:,.0f} ({r / loop:.1f} times)" for n, r in rates.items()),
        sep="\n",
    )


if __name__ == "__main__":
    main()
