"""Ask a candidate, another version and the baseline for the lists of the same held-out users."""

from dataclasses import replace

import numpy as np

from twotower.evaluation.baselines import Bestsellers
from twotower.evaluation.holdout import newest_held_out
from twotower.evaluation.metrics import weighted_recall
from twotower.serving.version import Version
from twotower.version.sequences import Holdout
from twotower.version.stats import PrepareStats

GATE_USERS = 2000
ItemLists = list[list[str]]
"""The ids recommended to each held-out user, best first."""


class Comparison:
    def __init__(self, candidate: Version, stats: PrepareStats) -> None:
        self.candidate = candidate
        exclude_seen = candidate.spec.exclude_seen
        # In a small catalogue, a list of 100 would contain everything.
        self.k = min(100, max(1, stats.catalog.items // 10))
        self.users = newest_held_out(
            candidate.folder, Holdout.GATE, GATE_USERS, exclude_seen, candidate.types
        )
        self.bestsellers = Bestsellers(candidate.folder, stats)
        self._requests = [
            user.request(candidate.items, self.k, exclude_seen) for user in self.users
        ]
        self._targets = [candidate.items.names(user.targets) for user in self.users]

    def lists_of(self, version: Version) -> ItemLists:
        """A version is given only the context columns that it reads in the candidate's roles."""
        ours, theirs = self.candidate.spec.towers.user_columns, version.spec.towers.user_columns
        known = {column.name for column in theirs}
        known -= {column.name for column in theirs if column not in ours}
        requests = [
            replace(r, context={n: v for n, v in (r.context or {}).items() if n in known} or None)
            for r in self._requests
        ]
        return [result.item_ids for result in version.recommend_batch(requests)]

    def bestseller_lists(self) -> ItemLists:
        tops = (self.bestsellers.top(self.k, user.excluded) for user in self.users)
        return list(map(self.candidate.items.names, tops))

    def recalls(self, lists: ItemLists) -> np.ndarray:
        """Each user's recall@k, scaled so that in a mean they count by their heaviest target."""
        weights = [user.weights for user in self.users]
        recalls = np.array(list(map(weighted_recall, lists, self._targets, weights)))
        heaviest = np.array([each.max() for each in weights], float)
        return recalls * heaviest / heaviest.mean() if weights else recalls
