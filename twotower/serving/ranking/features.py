"""The ranker's features: what it knows of a user and a candidate, in training and in requests."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from twotower.index.exact import Hits, Vectors
from twotower.serving.similarity import cosines
from twotower.version.activity import RecentEvents
from twotower.version.labels import Labels
from twotower.version.ranker import FeatureWindows

TREND_SHARE = 2  # the position, in `log_shares`, of the period that is compared with the whole log
RECENCY_HALVINGS = 16  # how often a neighbour's vote halves over the length of the log


@dataclass(frozen=True)
class RankerFeatures:
    vectors: Vectors
    events: RecentEvents
    categories: Mapping[str, Labels]
    windows: FeatureWindows

    def table(
        self, history: np.ndarray, user: np.ndarray, hits: Hits, time: int | None = None
    ) -> dict[str, np.ndarray]:
        """Each feature's value for each hit. A higher value is always better for the candidate.

        Training gives an example's `time`, to see the log as it stood then.
        """
        end = len(self.events) if time is None else self.events.before(time)
        recent, rows = history[-self.windows.recent_events :][::-1], hits.rows
        taste = hits.scores - user[-1] * self.vectors.take(rows, axis=0)[:, -1]
        columns = {"score": hits.scores - hits.scores.max(), "taste": taste - taste.max()}
        columns |= self._popularity(rows, end)
        columns |= _repeats(history, rows)
        columns |= self._similarity(recent, rows)
        columns |= self._neighbours(recent[: self.windows.seed_items], rows, end)
        for name, labels in self.categories.items():
            often, lately, rarity = _shared(labels, recent, rows)
            columns |= {f"often:{name}": often, f"lately:{name}": lately, f"rare:{name}": rarity}
        return columns

    def _popularity(self, rows: np.ndarray, end: int) -> dict[str, np.ndarray]:
        """Each item's share of the events, over several periods that end at event number `end`."""
        periods = np.array(self.windows.log_shares)
        starts = np.maximum(0, end - np.ceil(periods * len(self.events))).astype(np.int64)
        counts = self.events.counts(rows, np.append(end, starts))
        shares = (counts[:, :1] - counts[:, 1:]) / np.maximum(1, end - starts)
        columns = {f"share:{1 / period:g}": shares[:, i] for i, period in enumerate(periods)}
        return columns | {"trend": shares[:, TREND_SHARE] / (shares[:, -1] + 1 / max(1, end))}

    def _similarity(self, recent: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        near = cosines(self.vectors, rows, recent) if len(recent) else np.zeros((len(rows), 1))
        return {
            "like last": near[:, 0],
            "like any": near.max(axis=1),
            "like all": near.mean(axis=1),
        }

    def _neighbours(self, seeds: np.ndarray, rows: np.ndarray, end: int) -> dict[str, np.ndarray]:
        """Users who lately took the same items vote for the other items that they took."""
        log = self.events
        events, lengths = log.of_items(seeds, end, self.windows.users_per_seed)
        weights = (1 / np.sqrt((1 + np.arange(len(seeds))) * np.maximum(lengths, 1))).repeat(
            lengths
        )
        users, positions = np.unique(log.users[events], return_inverse=True)
        similarity = np.bincount(positions, weights, len(users))
        nearest = (-similarity).argsort(kind="stable")[: self.windows.neighbours]
        events, lengths = log.of_users(users[nearest], end, self.windows.events_per_neighbour)
        votes = (similarity[nearest] / np.sqrt(np.maximum(lengths, 1))).repeat(lengths)
        fresh = 0.5 ** ((end - events) * RECENCY_HALVINGS / max(1, len(log)))
        positions, found = _find(rows, log.items[events])
        totals = (
            np.bincount(positions[found], v[found], len(rows)) for v in (votes, votes * fresh)
        )
        names = ("neighbours", "neighbours lately")
        return {n: total / (total.max() or 1) for n, total in zip(names, totals, strict=True)}


def _find(among: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position among some distinct, unsorted ones, and whether it has one."""
    order = among.argsort()
    positions = order.take(among[order].searchsorted(values), mode="clip")
    return positions, among[positions] == values


def _repeats(history: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    positions, found = _find(rows, history)
    lately = np.zeros(len(rows))
    np.maximum.at(lately, positions[found], 1 / (len(history) - np.flatnonzero(found)))
    return {
        "repeats": np.bincount(positions[found], minlength=len(rows)),
        "repeated lately": lately,
    }


def _shared(labels: Labels, recent: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[3, rows]: how often and how lately the history has the candidate's values.

    The third is how unusual that is: a value that every candidate shares says nothing.
    """
    result = np.zeros((3, len(rows)))
    ours, theirs = labels.of(rows), labels.of(recent)
    if not len(theirs.codes):
        return result
    codes, first, counts = np.unique(theirs.codes, return_index=True, return_counts=True)
    positions, found = _find(codes, ours.codes)
    positions, candidates = positions[found], ours.positions[found]
    often = counts[positions] / len(recent)
    np.maximum.at(result[0], candidates, often)
    np.maximum.at(result[1], candidates, 1 / (1 + theirs.positions[first][positions]))
    result[2] = np.bincount(
        candidates, often * np.log(len(rows) / np.bincount(positions)[positions]), len(rows)
    )
    return result
