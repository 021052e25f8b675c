"""A version's held-out events as requests with known answers, and what sells without them."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.serving.ids import Ids
from twotower.serving.request import Request
from twotower.serving.version import Version
from twotower.store.parts import batches, parts, read_column

WEEK = 7 * 24 * 3_600_000_000


@dataclass(frozen=True)
class Example:
    """One user just before their held-out timestamp. Items are catalogue rows."""

    user_id: str
    history: np.ndarray
    times: np.ndarray
    at: np.datetime64
    context: dict[str, Any]
    targets: np.ndarray

    def request(self, items: Ids, k: int, exclude_seen: bool) -> Request:
        """For plain retrieval."""
        return Request(
            items.names(self.history),
            times=self.times,
            at=self.at,
            context=self.context,
            k=k,
            exclude_seen=exclude_seen,
            rank=False,
        )


def titles(version: Version, ids: list[str]) -> dict[str, str]:
    """The first text column, for those of the items that have it. Reads a part at a time."""
    catalog = version.plan.settings.catalog
    if not catalog or not catalog.text:
        return {}
    rows, name = np.unique(version.items.rows(ids)), f"text:{catalog.text[0]}"
    texts, first = [], 0
    for part in parts(version.folder / "catalog"):
        start, stop = np.searchsorted(rows, [first, first + part.metadata.num_rows])
        if start < stop:
            texts += part.read([name])[name].take(rows[start:stop] - first).to_pylist()
        first += part.metadata.num_rows
    return {i: text for i, text in zip(version.items.names(rows), texts, strict=True) if text}


def newest_examples(version: Path, holdout: str, limit: int, exclude_seen: bool) -> list[Example]:
    """The most recent held-out timestamps that a request could get right, newest first."""
    listed = read_column(version / "catalog", "listed").to_numpy()
    newest: list[pa.Table] = []
    for part in parts(version / "sequences"):
        held, length = pc.field("held"), pc.list_value_length(pc.field("items"))
        users = part.read().filter((pc.field("holdout") == holdout) & (held > 0) & (held < length))
        times = users["times"].combine_chunks()
        last = times.values.to_numpy()[times.offsets.to_numpy()[1:] - 1]
        users = pa.concat_tables([*newest, users.append_column("last", pa.array(last, pa.int64()))])
        # More than asked for, since some will turn out to have no target.
        newest = [users.take(pc.sort_indices(users, [("last", "descending")])[: 4 * limit])]
    examples = (
        _example(users.slice(i, 1), listed, exclude_seen)
        for users in newest
        for i in range(len(users))
    )
    return list(islice((example for example in examples if len(example.targets)), limit))


def _example(user: pa.Table, listed: np.ndarray, exclude_seen: bool) -> Example:
    items, times = (user[name][0].values.to_numpy() for name in ("items", "times"))
    cut = len(items) - user["held"][0].as_py()
    targets = np.unique(items[cut:])
    targets = targets[listed[targets]]
    context = {}
    # A request gives a name one value, so where it has several roles, the strictest one's is used.
    for role in ("categorical", "numeric", "context"):
        for name in (name for name in user.column_names if name.startswith(f"{role}:")):
            value = user[name][0][cut] if role == "context" else user[name][0]
            context[name.partition(":")[2]] = value.as_py()
    moments = times.astype("datetime64[us]")
    return Example(
        user_id=user["user_id"][0].as_py(),
        history=items[:cut],
        times=moments[:cut],
        at=moments[cut],
        context=context,
        targets=np.setdiff1d(targets, items[:cut]) if exclude_seen else targets,
    )


def popularity(version: Path, rows: int, last_time: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's events in all, and in the log's last week. Held-out events do not count."""
    total, recent = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
    for part in batches(version / "sequences", ["items", "times", "held"], 1 << 18):
        items, times = (pc.list_flatten(part[name]).to_numpy() for name in ("items", "times"))
        lengths = pc.list_value_length(part["items"]).to_numpy()
        cuts = lengths.cumsum() - part["held"].to_numpy()
        trained = np.arange(len(items)) < np.repeat(cuts, lengths)
        total += np.bincount(items[trained], minlength=rows)
        recent += np.bincount(items[trained & (times > last_time - WEEK)], minlength=rows)
    return total, recent
