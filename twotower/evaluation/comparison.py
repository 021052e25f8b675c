"""The gate's comparison: a candidate, the live version and the baselines, on the same users.

All of them know the other users' events up to tonight, and a held-out user's up to their held-out
events. None has seen those, nor is told what was selling on their day.
"""

from collections.abc import Sequence
from dataclasses import replace

from twotower.evaluation.baselines import HALF_LIVES, TUNING_USERS, baseline_lists, tune
from twotower.evaluation.holdout import HeldOutUser, ListRules, newest_held_out
from twotower.evaluation.metrics import MIN_USERS
from twotower.evaluation.results import ItemLists, RivalLists, compare, longest_telling_k
from twotower.evaluation.signals import Signals
from twotower.serving.version import Version
from twotower.times import DAY
from twotower.version import files
from twotower.version.quality import Quality
from twotower.version.sequences import Holdout, read_sequences
from twotower.version.stats import PrepareStats

GATE_USERS, ENOUGH_USERS = 2000, 200
RECENT_DAYS = 14
SHORT_K, LONG_K = 10, 100
# A version serves for a day. Bestsellers of the last hour would win on that hour's held-out
# events, but only in hindsight.
GATE_HALF_LIVES = [days for days in HALF_LIVES if days >= 1]


def gate_users(version: Version, rules: ListRules) -> list[HeldOutUser]:
    return recent(newest_held_out(version.folder, Holdout.GATE, GATE_USERS, rules))


def recent(users: list[HeldOutUser]) -> list[HeldOutUser]:
    """Of users who come newest first, those of the last weeks, or else the first ENOUGH_USERS.

    Old events would punish a version for knowing what sells now.
    """
    count = sum(user.at > users[0].at - RECENT_DAYS * DAY for user in users)
    return users[: max(count, ENOUGH_USERS)]


class Comparison:
    def __init__(
        self, candidate: Version, stats: PrepareStats, rules: ListRules, users: list[HeldOutUser]
    ) -> None:
        self.candidate, self.users, self._rules = candidate, users, rules
        self.k = min(LONG_K, longest_telling_k(stats.catalog.items))
        log = read_sequences(candidate.folder / files.SEQUENCES)
        self._signals = Signals(log, rules, stats.events.last_time, GATE_HALF_LIVES)
        self.bestsellers = self._signals.bestsellers
        self._requests = [user.request(candidate.items, self.k, rules) for user in users]

    def lists_of(self, version: Version) -> ItemLists:
        """What it would serve, with its repeat term and its ranker.

        A version is given only the context columns that it reads in the candidate's roles.
        """
        ours, theirs = self.candidate.spec.towers.user_columns, version.spec.towers.user_columns
        known = {column.name for column in theirs}
        known -= {column.name for column in theirs if column not in ours}
        requests = [
            replace(r, context={n: v for n, v in (r.context or {}).items() if n in known} or None)
            for r in self._requests
        ]
        return [result.item_ids for result in version.recommend_batch(requests)]

    def quality(self, lists: ItemLists, others: Sequence[RivalLists] = ()) -> Quality | None:
        """The candidate's lists beside the baselines' and others. None with too few users."""
        if len(self.users) < MIN_USERS:
            return None
        version, signals = self.candidate, self._signals
        # The baselines choose their settings on the users that the towers chose their round on.
        tuning = newest_held_out(version.folder, Holdout.EARLY_STOPPING, TUNING_USERS, self._rules)
        baselines = tune(signals, recent(tuning), self.k)
        rivals = baseline_lists(signals, baselines, self.users, self.k, version.items.names)
        targets = [user.target_ids(version.items) for user in self.users]
        ks = sorted({min(SHORT_K, self.k), self.k})
        results = compare(version.name, lists, [*rivals, *others], targets, ks)
        return Quality(as_of=version.plan.as_of, **dict(results))
