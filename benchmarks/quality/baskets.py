"""`goes_with` against co-occurrence counts: one item of a later basket is hidden, and sought."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from benchmarks.quality.nights import night, write_project
from benchmarks.quality.protocols import Split
from benchmarks.quality.public import load
from twotower import Retriever

SETS = ("complete-journey", "online-retail")
K, BESTSELLERS = 10, 20
QUESTIONS = 5000
HIDDEN = pd.Timedelta(days=14)


class Questions(NamedTuple):
    users: list[str]
    given: list[list[str]]
    hidden: list[str]

    def hits(self, lists: list[list[str]]) -> np.ndarray:
        return np.array([item in found for item, found in zip(self.hidden, lists, strict=True)])


def cut(events: pd.DataFrame) -> tuple[pd.DataFrame, Questions]:
    """The visible events, and the last days' baskets. If those are few, each is asked again."""
    later = events.timestamp > events.timestamp.max() - HIDDEN
    baskets = events[later].groupby(["user_id", "timestamp"]).item_id.agg(lambda s: sorted(set(s)))
    baskets, rng = baskets[baskets.map(len) > 1], np.random.default_rng(0)
    baskets = baskets.iloc[np.resize(rng.permutation(len(baskets)), QUESTIONS)]
    shuffled = [rng.permutation(basket).tolist() for basket in baskets]
    users = baskets.index.get_level_values("user_id").tolist()
    return events[~later], Questions(users, [s[1:] for s in shuffled], [s[0] for s in shuffled])


@dataclass(frozen=True)
class Counting:
    """score(j) = the sum over the given i of count(i, j) / (n_i + s)^alpha / (n_j + s)^beta."""

    half_life_days: float = 90
    size_exponent: float = 1
    """A basket counts for (its size - 1) to the minus this."""
    alpha: float = 1
    beta: float = 0.25
    shrinkage: float = 20
    partners: int = 200
    """Only so many of each item's highest counts are kept."""


GRID = {
    "beta": (0, 0.15, 0.25, 0.4, 0.5, 0.65, 0.8),
    "size_exponent": (0, 0.5, 1, 1.5, 2),
    "half_life_days": (30, 90, 270, 10_000),
    "alpha": (0.5, 0.75, 1, 1.25, 1.5, 2),
    "shrinkage": (0.2, 1, 5, 20, 80, 320),
    "partners": (3, 10, 50, 200, 1000, 100_000),
}


class CoOccurrence:
    def __init__(self, events: pd.DataFrame) -> None:
        events = events.drop_duplicates(["user_id", "timestamp", "item_id"])
        items, self.ids = pd.factorize(events.item_id)
        baskets = events.groupby(["user_id", "timestamp"]).ngroup().to_numpy()
        self.baskets = csr_array((np.ones(len(items), np.float32), (baskets, items)))
        self.ages = np.zeros(self.baskets.shape[0])
        self.ages[baskets] = (events.timestamp.max() - events.timestamp) / pd.Timedelta(days=1)
        self.counts = lru_cache(2)(self._counts)

    def _counts(self, half_life: float, exponent: float, most: int) -> tuple[csr_array, np.ndarray]:
        decay = 0.5 ** (self.ages / half_life)
        weights = decay * (np.diff(self.baskets.indptr) - 1).clip(1) ** -float(exponent)
        pairs = self.baskets.T.tocsr() @ (diags_array(weights) @ self.baskets)
        for line in np.split(pairs.data, pairs.indptr[1:-1]):
            if len(line) > most + 1:  # one is the item itself
                line[line.argpartition(-most - 1)[: -most - 1]] = 0
        pairs.eliminate_zeros()
        return pairs, decay @ self.baskets

    def lists(self, questions: Questions, how: Counting) -> list[list[str]]:
        pairs, totals = self.counts(how.half_life_days, how.size_exponent, how.partners)
        owners = np.arange(len(questions.given)).repeat(list(map(len, questions.given)))
        items = self.ids.get_indexer(np.concatenate(questions.given))
        owners, items, totals = owners[items >= 0], items[items >= 0], totals + how.shrinkage
        shape = len(questions.given), len(totals)
        given = csr_array((totals[items] ** -how.alpha, (owners, items)), shape)
        scores, damping, ids = given @ pairs, totals**-how.beta, self.ids.to_numpy()
        lists = []
        for line in range(shape[0]):
            span = slice(*scores.indptr[line : line + 2])
            found, own = scores.indices[span], given.indices[slice(*given.indptr[line : line + 2])]
            kept = damping[own]
            damping[own] = 0
            values = scores.data[span] * damping[found]
            damping[own] = kept
            lists.append(ids[found[values.argpartition(-min(K, len(found)))[-K:]]].tolist())
        return lists


def tuned(visible: pd.DataFrame) -> Counting:
    """Coordinate ascent on the last of the visible days, until no setting gains."""
    earlier, questions = cut(visible)
    model = CoOccurrence(earlier)
    recall = lru_cache(None)(lambda how: questions.hits(model.lists(questions, how)).mean())
    best, before = Counting(), None
    while best != before:
        before = best
        for name, values in GRID.items():
            at = values.index(getattr(best, name))
            near = values[max(at - 1, 0) : at + 2]
            best = max([best, *(replace(best, **{name: value}) for value in near)], key=recall)
    return best


def compare(data: Path, name: str, scratch: Path, settings: str) -> Iterator[dict]:
    events, items = load(data, name)
    visible, questions = cut(events)
    bestsellers = visible.item_id.value_counts().index[:BESTSELLERS]

    how = tuned(visible)
    counted = CoOccurrence(visible).lists(questions, how)
    baseline = questions.hits(counted)

    def figures(model: str, lists: list[list[str]]) -> dict:
        hits = questions.hits(lists)
        return {
            "case": name,
            "model": model,
            "recall@10": round(hits.mean(), 4),
            "error_of_difference": round((1.0 * hits - baseline).std() / len(hits) ** 0.5, 4),
            "bestsellers_share": round(pd.Index(np.concatenate(lists)).isin(bestsellers).mean(), 3),
        }

    popular = [[item for item in bestsellers if item not in given][:K] for given in questions.given]
    yield figures("bestsellers", popular)
    yield figures("co-occurrence", counted) | asdict(how)

    held = Split.of(visible, visible[:0], items.assign(wanted=True), exclude_seen=False)
    project = write_project(scratch / name, held, settings)
    manifest = night(project, visible.timestamp.max() + pd.Timedelta(seconds=1))
    with Retriever(project / "store", manifest.plan.version) as retriever:
        for model, users in (("goes_with", [None] * QUESTIONS), ("with a user", questions.users)):
            lists = [
                retriever.recommend(goes_with=given, user_id=user, k=K).item_ids
                for user, given in zip(users, questions.given, strict=True)
            ]
            yield figures(model, lists)
