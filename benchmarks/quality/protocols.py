"""Which events are hidden, and how recommendations are scored against them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from twotower.evaluation.metrics import measure

K = 100
TYPES = {"favourite": 2, "cart": 3, "purchase": 6}
METRICS = ("recall@10", "ndcg@10", "recall@100")


@dataclass(frozen=True)
class Split:
    events: pd.DataFrame
    items: pd.DataFrame
    """Only those marked `wanted` may be recommended."""
    targets: pd.Series
    """For each user with a history, the hidden items that a list may hold."""
    exclude_seen: bool | list[str]
    types: dict[str, int]

    @classmethod
    def of(
        cls,
        visible: pd.DataFrame,
        hidden: pd.DataFrame,
        items: pd.DataFrame,
        exclude_seen: bool | list[str] = True,
    ) -> "Split":
        if isinstance(exclude_seen, list):
            seen, types = visible[visible.type.isin(exclude_seen)], TYPES
        else:
            seen, types = visible if exclude_seen else visible[:0], {}
        pairs = [pd.MultiIndex.from_frame(e[["user_id", "item_id"]]) for e in (hidden, seen)]
        hidden = hidden[hidden.user_id.isin(visible.user_id) & ~pairs[0].isin(pairs[1])]
        return cls(visible, items, hidden.groupby("user_id").item_id.agg(set), exclude_seen, types)

    def score(self, rankings: Sequence[Sequence[str]]) -> dict[str, float]:
        """Means over users. `rankings` is in the order of `targets`."""
        figures = measure(rankings, [dict.fromkeys(each, 1) for each in self.targets], (10, K))
        return {name: round(float(figures[name].mean()), 4) for name in METRICS}


def split(events: pd.DataFrame, items: pd.DataFrame, protocol: str) -> Split:
    events, items = events.sort_values("timestamp", kind="stable"), items.assign(wanted=True)
    newest = events.timestamp >= events.timestamp.quantile(0.9)
    if protocol == "time":
        return Split.of(events[~newest], events[newest], items)
    if protocol == "buy":
        bought = events[newest & (events.type == "purchase")]
        return Split.of(events[~newest], bought, items, exclude_seen=["purchase"])
    if protocol == "again":
        future = events.timestamp > events.timestamp.max() - pd.Timedelta(days=14)
        return Split.of(events[~future], events[future], items, exclude_seen=False)
    last = events.groupby("user_id").cumcount(ascending=False) == 0
    if protocol == "last":
        return Split.of(events[~last], events[last], items)
    items["wanted"] = items.item_id.map(lambda item: zlib.crc32(item.encode()) % 20 == 0)
    new = events.item_id.isin(items.item_id[items.wanted])
    return Split.of(events[~last & ~new], events[last & new], items)
