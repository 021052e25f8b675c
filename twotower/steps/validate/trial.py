"""Ask the candidate, the live version and the bestseller list about the same held-out users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from twotower.config import Settings
from twotower.serving.request import Request
from twotower.serving.retriever import Retriever
from twotower.steps.held_out import catalog_column, newest_examples, popularity
from twotower.store.records import Manifest

USERS = 2000
Lists = Sequence[Sequence[str]]


def recalls(lists: Lists, targets: Sequence[set[str]]) -> np.ndarray:
    """Each user's share of their targets found. It counts ids, so no NaN score can flatter it."""
    pairs = zip(lists, targets, strict=True)
    return np.array([len(wanted.intersection(found)) / len(wanted) for found, wanted in pairs])


@dataclass
class Trial:
    folder: Path
    manifest: Manifest

    def __post_init__(self) -> None:
        facts = self.manifest.facts["prepare"]
        self.exclude_seen = self.manifest.plan.settings.serve.exclude_seen
        # In a small catalogue, a list of 100 would contain everything.
        self.k = min(100, max(1, facts["items"] // 10))
        self.examples = newest_examples(self.folder, "gate", USERS, self.exclude_seen)
        self.events, self.recent = popularity(self.folder, facts["rows"], facts["last_time"])

    @cached_property
    def _ids(self) -> pa.Array:
        return catalog_column(self.folder, "item_id").cast(pa.large_string()).combine_chunks()

    def ids(self, rows: np.ndarray) -> list[str]:
        return self._ids.take(rows).to_pylist()

    @cached_property
    def targets(self) -> list[set[str]]:
        return [set(self.ids(example.targets)) for example in self.examples]

    @cached_property
    def _requests(self) -> list[Request]:
        return [
            Request(
                history=self.ids(example.history),
                times=example.times,
                at=example.at,
                context=example.context,
                k=self.k,
                exclude_seen=self.exclude_seen,
            )
            for example in self.examples
        ]

    def ask(self, retriever: Retriever, settings: Settings) -> list[list[str]]:
        """Each user's list. A version is told only of the context columns that it has."""
        users = settings.users
        known = {*settings.events.context, *(users.categorical + users.numeric if users else ())}
        requests = [
            replace(r, context={n: v for n, v in (r.context or {}).items() if n in known} or None)
            for r in self._requests
        ]
        return [result.item_ids for result in retriever.recommend_batch(requests)]

    def bestsellers(self) -> list[list[str]]:
        """Each user's list of last week's most frequent items."""
        sold = np.flatnonzero((self.events > 0) & catalog_column(self.folder, "listed").to_numpy())
        ranked = sold[np.lexsort((-self.events[sold], -self.recent[sold]))]
        lists = []
        for example in self.examples:
            seen = example.history if self.exclude_seen else []
            top = ranked[: self.k + len(seen)]
            lists.append(self.ids(top[~np.isin(top, seen)][: self.k]))
        return lists

    def some_users(self, count: int) -> list[str]:
        """Users to try the index on. Hash order makes the last ones a fair sample."""
        parts = sorted((self.folder / "sequences").glob("*.parquet"), reverse=True)
        tables = (pq.ParquetFile(part).read(["user_id"]) for part in parts)
        ids = (user.as_py() for table in tables for user in table["user_id"][-count:])
        return list(islice(ids, count))
