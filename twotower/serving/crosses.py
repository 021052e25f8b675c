"""What the ranker knows of a user and a candidate together. Training and requests share it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from twotower.index.exact import Hits
from twotower.serving.activity import Activity
from twotower.serving.labels import Labels
from twotower.serving.tastes import cosines

RECENT = 200  # events of the history that are compared with a candidate
SEEDS, VISITORS, NEIGHBOURS, THEIR_EVENTS = 50, 50, 200, 200
SPANS = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 4, 1])  # of the log


@dataclass(frozen=True)
class Crosses:
    vectors: np.ndarray
    activity: Activity
    categories: Mapping[str, Labels]

    def table(
        self, history: np.ndarray, user: np.ndarray, hits: Hits, time: int | None = None
    ) -> dict[str, np.ndarray]:
        """Each feature's value for each hit. Higher always speaks for the candidate.

        Training gives an example's `time`, to see the log as it stood then.
        """
        end = len(self.activity) if time is None else self.activity.before(time)
        recent, rows = history[-RECENT:][::-1], hits.rows
        taste = hits.scores - user[-1] * self.vectors[rows, -1]
        columns = {"score": hits.scores - hits.scores[0], "taste": taste - taste.max()}
        columns |= self._popularity(rows, end)
        columns |= _repeats(history, rows)
        columns |= self._likeness(recent, rows)
        columns |= self._neighbours(recent[:SEEDS], rows, end)
        for name, labels in self.categories.items():
            often, lately, rarity = _shared(labels, recent, rows)
            columns |= {f"often:{name}": often, f"lately:{name}": lately, f"rare:{name}": rarity}
        return columns

    def _popularity(self, rows: np.ndarray, end: int) -> dict[str, np.ndarray]:
        starts = np.maximum(0, end - np.ceil(SPANS * len(self.activity))).astype(np.int64)
        counts = self.activity.counts(rows, np.append(end, starts))
        shares = (counts[:, :1] - counts[:, 1:]) / np.maximum(1, end - starts)
        columns = {f"share:{1 / span:g}": shares[:, i] for i, span in enumerate(SPANS)}
        return columns | {"trend": shares[:, 2] / (shares[:, -1] + 1 / max(1, end))}

    def _likeness(self, recent: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        near = cosines(self.vectors, rows, recent) if len(recent) else np.zeros((len(rows), 1))
        return {
            "like last": near[:, 0],
            "like any": near.max(axis=1),
            "like all": near.mean(axis=1),
        }

    def _neighbours(self, seeds: np.ndarray, rows: np.ndarray, end: int) -> dict[str, np.ndarray]:
        """What else the users took who lately took the same items, and how lately they did."""
        log = self.activity
        events, lengths = log.of_items(seeds, end, VISITORS)
        weights = (1 / np.sqrt((1 + np.arange(len(seeds))) * np.maximum(lengths, 1))).repeat(
            lengths
        )
        users, places = np.unique(log.users[events], return_inverse=True)
        likeness = np.bincount(places, weights, len(users))
        nearest = (-likeness).argsort(kind="stable")[:NEIGHBOURS]
        events, lengths = log.of_users(users[nearest], end, THEIR_EVENTS)
        votes = (likeness[nearest] / np.sqrt(np.maximum(lengths, 1))).repeat(lengths)
        fresh = 0.5 ** ((end - events) * 16 / max(1, len(log)))
        places, found = _find(rows, log.items[events])
        totals = (np.bincount(places[found], v[found], len(rows)) for v in (votes, votes * fresh))
        names = ("neighbours", "neighbours lately")
        return {n: total / (total.max() or 1) for n, total in zip(names, totals, strict=True)}


def _find(among: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among some distinct ones, and whether it has one."""
    order = among.argsort()
    places = order.take(among[order].searchsorted(values), mode="clip")
    return places, among[places] == values


def _repeats(history: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    places, found = _find(rows, history)
    lately = np.zeros(len(rows))
    np.maximum.at(lately, places[found], 1 / (len(history) - np.flatnonzero(found)))
    return {"repeats": np.bincount(places[found], minlength=len(rows)), "repeated lately": lately}


def _shared(labels: Labels, recent: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[3, rows]: how often and how lately the history has the candidate's values.

    The third is how unusual that is: a value that every candidate shares says nothing.
    """
    result = np.zeros((3, len(rows)))
    ours, theirs = labels.of(rows), labels.of(recent)
    if not len(theirs.codes):
        return result
    codes, first, counts = np.unique(theirs.codes, return_index=True, return_counts=True)
    places, found = _find(codes, ours.codes)
    places, owners = places[found], ours.places[found]
    often = counts[places] / len(recent)
    np.maximum.at(result[0], owners, often)
    np.maximum.at(result[1], owners, 1 / (1 + theirs.places[first][places]))
    result[2] = np.bincount(
        owners, often * np.log(len(rows) / np.bincount(places)[places]), len(rows)
    )
    return result
