"""The lists that are scored: a version's, the baselines' and a file's."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from twotower.backtest.hidden import Hidden
from twotower.backtest.notes import WORTH_A_NOTE
from twotower.evaluation.baselines import baseline_lists, tuned_on_last_period
from twotower.evaluation.holdout import HeldOutUser, ListRules
from twotower.evaluation.results import ItemLists, RivalLists, longest_telling_k
from twotower.evaluation.segments import Part, of_users
from twotower.serving.request import Request
from twotower.serving.version import Version
from twotower.times import DAY, to_micros
from twotower.version import files
from twotower.version.ids import Ids
from twotower.version.quality import RivalKind
from twotower.version.sequences import read_sequences
from twotower.version.stats import PrepareStats

KS = (10, 20, 50, 100)
K = max(KS)
BATCH = 1000


def list_lengths(items: int, rivals: Sequence[RivalLists]) -> tuple[list[int], list[int]]:
    """The ks to measure at, and those of them that decide a standing.

    A very small catalogue, and a file of very short lists, each add a length of their own.
    """
    longest = longest_telling_k(items)
    short = (k for k in (longest, *(rival.length for rival in rivals)) if k and k < min(KS))
    ks = sorted({*KS, *short})
    return ks, [k for k in ks if k <= longest]


def served(version: Version, users: Sequence[HeldOutUser], items: Ids) -> ItemLists:
    """What a caller gets who gives a user id. `items` are the first config's."""
    lists = []
    for first in range(0, len(users), BATCH):
        requests = [
            Request(user_id=user.user_id, k=K, exclude=items.names(user.excluded))
            for user in users[first : first + BATCH]
        ]
        lists += [result.item_ids for result in version.recommend_batch(requests)]
    return lists


def tuned_baselines(
    version: Version,
    stats: PrepareStats,
    rules: ListRules,
    hidden: Hidden,
    users: Sequence[HeldOutUser],
) -> list[RivalLists]:
    end = to_micros(hidden.start)
    period = min(round(hidden.days * DAY), (end - stats.events.first_time) // 2)
    visible = partial(read_sequences, version.folder / files.SEQUENCES)
    signals, baselines = tuned_on_last_period(visible, rules, end, period, K)
    return baseline_lists(signals, baselines, users, K, version.items.names)


def from_file(
    name: str, found: dict[str, list[str]], users: Sequence[HeldOutUser], items: Ids
) -> tuple[RivalLists, Part, list[str]]:
    """The file as a rival, the part of the users that it has, and notes on it."""
    lists = []
    for user in users:
        excluded = set(items.names(user.excluded))
        lists.append([item for item in found.get(user.user_id, []) if item not in excluded][:K])
    has_list = np.array([user.user_id in found for user in users])
    length = max(map(len, found.values()))
    notes = [f"{name} is a fair rival only if its lists were made before the hidden days."]
    if missing := int((~has_list).sum()):
        notes.append(f"{name} has no list for {missing:,} of the scored users. They count as 0.")
    if length < K:
        notes.append(f"{name} has at most {length} items a user. No lead at a higher k counts.")
    unknown = items.rows([item for ids in lists for item in ids]) < 0
    if unknown.sum() > WORTH_A_NOTE * len(unknown):
        notes.append(f"{unknown.mean():.0%} of the item ids in {name} are not in the catalogue.")
    return (
        RivalLists(name, RivalKind.FILE, "The lists in this file.", lists, length),
        of_users(f"users in {name}", "Only users that the file has a list for.", users, has_list),
        notes,
    )
