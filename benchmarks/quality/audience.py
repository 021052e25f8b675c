"""How many of an item's buyers in the hidden days are in its audience. See docs/audience.md."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality.nights import night, write_project
from benchmarks.quality.protocols import Split
from benchmarks.quality.public import load
from twotower import Retriever

CASES = ["complete-journey:again", "online-retail:again", "movietweetings:time"]
HIDDEN = pd.Timedelta(days=14)
DEPTHS = (20, 200)
MIN_BUYERS, MAX_ITEMS = 5, 500
HALF_LIVES = (7, 30, 60, 120, np.inf)  # in days


@dataclass(frozen=True)
class Cut:
    split: Split
    buyers: pd.Series
    """For each item that enough known users took in the hidden days, those users."""


def run(data: Path, case: str, settings: str, folder: Path) -> Iterator[dict]:
    """The protocol `again` lets past buyers come back, and `time` rules them out."""
    name, protocol = case.split(":")
    held = cut(*load(data, name), repeats=protocol == "again")
    for figures in score(folder / "store", build(folder, held, settings), held):
        yield {"case": case} | figures


def cut(events: pd.DataFrame, items: pd.DataFrame, repeats: bool) -> Cut:
    """Hide the last days. One item in twenty also loses its earlier events, to stand for new."""
    is_hidden = events.timestamp > events.timestamp.max() - HIDDEN
    new = [item for item in items.item_id if zlib.crc32(item.encode()) % 20 == 0]
    visible = events[~is_hidden & ~events.item_id.isin(new)]
    split = Split.of(visible, events[is_hidden], items.assign(wanted=True), not repeats)
    pairs = split.targets.explode().reset_index()
    buyers = pairs.groupby("item_id").user_id.agg(set)
    return Cut(split, buyers[buyers.map(len) >= MIN_BUYERS])


def build(folder: Path, held: Cut, settings: str) -> str:
    as_of = held.split.events.timestamp.max() + pd.Timedelta(seconds=1)
    return night(write_project(folder, held.split, settings), as_of).plan.version


class Baselines:
    """Orders of the users by decayed counts of their events."""

    def __init__(self, split: Split) -> None:
        events, self._exclude_seen = split.events, split.exclude_seen
        self._items = pd.Index(split.items.item_id)
        self._rows = self._items.get_indexer(events.item_id)
        self._owners, self._users = pd.factorize(events.user_id)
        days = ((events.timestamp.max() - events.timestamp) / pd.Timedelta(days=1)).to_numpy()
        self._worth = {half_life: 0.5 ** (days / half_life) for half_life in HALF_LIVES}
        self._activity = {h: self._counts(h, np.arange(len(days))) for h in HALF_LIVES}
        labels = split.items.reset_index().get("categories")
        self._labels = None if labels is None else labels.explode().dropna().astype("category")

    def orders(self, item: str) -> Iterator[tuple[str, str, list[str]]]:
        """Each baseline's name, its setting, and its first users. Ties go to the more active."""
        row = self._items.get_loc(item)
        own = np.flatnonzero(self._rows == row)
        choices = [("activity", "", own[:0]), ("past purchases", "", own)]
        if self._labels is not None:
            labels = self._labels[self._labels.index == row]
            sharing = self._labels.index[self._labels.isin(labels)]
            shared = np.bincount(sharing, minlength=len(self._items))
            for spare in (0, 1):
                chosen = np.flatnonzero((shared >= max(len(labels) - spare, 1))[self._rows])
                choices.append(("same category", f", all labels but {spare}", chosen))
        for name, setting, chosen in choices:
            for half_life in HALF_LIVES:
                order = np.lexsort([-self._activity[half_life], -self._counts(half_life, chosen)])
                if self._exclude_seen:
                    order = order[~np.isin(order, self._owners[own])]
                first = self._users[order[: max(DEPTHS)]].tolist()
                yield name, f"half-life {half_life}{setting}", first

    def _counts(self, half_life: float, events: np.ndarray) -> np.ndarray:
        return np.bincount(self._owners[events], self._worth[half_life][events], len(self._users))


def score(store: Path, version: str, held: Cut) -> Iterator[dict]:
    """Means over items. A baseline has its best setting for each figure, in its favour."""
    baselines = Baselines(held.split)
    is_new = ~held.buyers.index.isin(held.split.events.item_id)
    with Retriever(store, version) as retriever:
        for group, buyers in (("old", held.buyers[~is_new]), ("new", held.buyers[is_new])):
            buyers, found = buyers.sample(min(MAX_ITEMS, len(buyers)), random_state=0), []
            for item, wanted in buyers.items():
                ours = "twotower", "", retriever.audience(item, k=max(DEPTHS)).user_ids
                found += [
                    (k, name, setting, item, len(wanted.intersection(users[:k])) / len(wanted))
                    for name, setting, users in (ours, *baselines.orders(item))
                    for k in DEPTHS
                ]
            table = pd.DataFrame(found, columns=["k", "model", "setting", "item", "recall"])
            for figures in _best_settings(table):
                yield {"items": group, "count": len(buyers)} | figures


def _best_settings(table: pd.DataFrame) -> Iterator[dict]:
    for k, of_depth in table.groupby("k"):
        recalls = of_depth.pivot(index="item", columns=["model", "setting"], values="recall")
        for model, setting in recalls.mean().groupby("model").idxmax():
            lead = recalls["twotower", ""] - recalls[model, setting]
            yield {
                "k": k,
                "model": model,
                "setting": setting,
                "recall": round(recalls[model, setting].mean(), 4),
                "our_lead": round(lead.mean(), 4),
                "standard_error": round(lead.sem(), 4),
            }
