"""/metrics. Counts add up over the workers, and the rest is what the answering worker serves."""

import math
import os
from collections.abc import Iterator, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from twotower.serving.follower import Served
from twotower.serving.request import Result
from twotower.version.freshness import Freshness

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""With this variable set before it is imported, the library keeps its counts in files there."""
BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
GAUGES = {
    "age_seconds": "The time since the version's as-of. It grows while no night goes live.",
    "event_age_seconds": "The time since the newest event, of the version or an update.",
    "stock_age_seconds": "The time since the catalogue last changed. NaN if there is none.",
    "update": "The number of the update being served, or 0.",
    "changed_items": "How many items have changes that the version has not taken over.",
    "reembed_due": "1 if a re-embed is due.",
}
"""The fields of /health that /metrics has too, as twotower_NAME."""


class Metrics:
    def __init__(self) -> None:
        self._counts = CollectorRegistry()
        own = None if SHARED_FOLDER in os.environ else self._counts
        if own:
            ProcessCollector(registry=own)
        else:
            MultiProcessCollector(self._counts)
        self.seconds = Histogram(
            "twotower_request_seconds",
            "The time to answer a POST.",
            ["status"],
            buckets=BUCKETS,
            registry=own,
        )
        self._lists = Counter("twotower_lists", "The lists served.", ["version"], registry=own)

    def count(self, results: Sequence[Result]) -> None:
        for result in results:
            self._lists.labels(result.version).inc()

    def text(self, state: tuple[Served, Freshness] | None) -> bytes:
        """In Prometheus's text format. `state` is None until a version is open."""
        return generate_latest(self._counts) + generate_latest(_State(state))


class _State:
    def __init__(self, state: tuple[Served, Freshness] | None) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("twotower_ready", "1 once a version is open.", bool(self._state))
        if not self._state:
            return
        served, fresh = self._state
        values = fresh.as_dict() | {"reembed_due": fresh.reembed_due is not None}
        for name, text in GAUGES.items():
            value = math.nan if values[name] is None else values[name]
            yield GaugeMetricFamily(f"twotower_{name}", text, value)
        yield InfoMetricFamily(
            "twotower_version", "The live version.", {"version": served.live.name}
        )
        if served.canary:
            share = GaugeMetricFamily("twotower_canary_share", "Of the users.", labels=["version"])
            share.add_metric([served.canary.name], served.share)
            yield share
