"""Ask the candidate, the live version and the bestseller list about the same held-out users."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twotower.serving.version import Version
from twotower.steps.held_out import newest_examples, popularity
from twotower.store.records import Facts

USERS = 2000
Lists = Sequence[Sequence[str]]


def recalls(lists: Lists, targets: Sequence[set[str]]) -> np.ndarray:
    """Each user's share of their targets found. It counts ids, so no NaN score can flatter it."""
    pairs = zip(lists, targets, strict=True)
    return np.array([len(wanted.intersection(found)) / len(wanted) for found, wanted in pairs])


class Trial:
    def __init__(self, candidate: Version, prepared: Facts) -> None:
        self.candidate, self.ids = candidate, candidate.items.names
        self.exclude_seen = candidate.plan.settings.serve.exclude_seen
        # In a small catalogue, a list of 100 would contain everything.
        self.k = min(100, max(1, prepared["items"] // 10))
        self.examples = newest_examples(candidate.folder, "gate", USERS, self.exclude_seen)
        self.targets = [set(self.ids(example.targets)) for example in self.examples]
        self.events, self.recent = popularity(
            candidate.folder, prepared["rows"], prepared["last_time"]
        )
        sold = np.setdiff1d(np.flatnonzero(self.events), candidate.lists.unlisted, True)
        self.by_sales = sold[np.lexsort((-self.events[sold], -self.recent[sold]))]
        """The listed rows that have events, last week's most frequent first."""
        self._requests = [
            example.request(candidate.items, self.k, self.exclude_seen) for example in self.examples
        ]

    def ask(self, version: Version) -> list[list[str]]:
        """Each user's list. A version is told only of the context that it reads the same way."""
        ours, theirs = (v.plan.settings.context_roles for v in (self.candidate, version))
        known = {name for names in theirs.values() for name in names}
        known -= {name for role in theirs for name in theirs[role] if name not in ours[role]}
        requests = [
            replace(r, context={n: v for n, v in (r.context or {}).items() if n in known} or None)
            for r in self._requests
        ]
        return [result.item_ids for result in version.recommend_batch(requests)]

    def bestsellers(self) -> list[list[str]]:
        lists = []
        for example in self.examples:
            seen = example.history if self.exclude_seen else example.history[:0]
            top = self.by_sales[: self.k + len(seen)]
            lists.append(self.ids(top[~np.isin(top, seen)][: self.k]))
        return lists

    def some_users(self, count: int) -> list[str]:
        """The last users in hash order, to try the index on. It was tuned on the first."""
        ids = self.candidate.users.ids
        return ids.names(np.arange(max(0, len(ids) - count), len(ids)))
