"""Lists that need no model, for a version to be compared with."""

from pathlib import Path

import numpy as np

from twotower.times import DAY
from twotower.version import files
from twotower.version.influence import counted
from twotower.version.sequences import read_sequences
from twotower.version.stats import PrepareStats
from twotower.version.vectors import read_unlisted


class Bestsellers:
    """The items with the most events in the log's last week, each event counted by its weight.

    Held-out events do not count, nor do those of a user on an item that they dislike, nor those
    beyond the bound on a user's influence.
    """

    def __init__(self, version: Path, stats: PrepareStats) -> None:
        rows, week_start = stats.catalog.rows, stats.events.last_time - 7 * DAY
        self.event_counts = np.zeros(rows)
        """Each row's weighted events in the whole log."""
        last_week = np.zeros(rows)
        for sequences in read_sequences(version / files.SEQUENCES, 1 << 18):
            events = sequences.events()
            weights = events.weights * counted(events)
            self.event_counts += np.bincount(events.items, weights, rows)
            last_week += np.bincount(events.items, weights * (events.times > week_start), rows)
        sold = np.setdiff1d(np.flatnonzero(self.event_counts), read_unlisted(version), True)
        self.rows = sold[np.lexsort((-self.event_counts[sold], -last_week[sold]))]
        """The listed rows that have events, best first. The whole log breaks ties."""

    def top(self, k: int, excluded: np.ndarray) -> np.ndarray:
        rows = self.rows[: k + len(excluded)]
        return rows[~np.isin(rows, excluded)][:k]
