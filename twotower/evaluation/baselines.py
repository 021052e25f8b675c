"""Lists that need no model, tuned as a careful team would tune them, for a version to beat."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from twotower.evaluation.holdout import HeldOutUser, ListRules, held_out_users
from twotower.evaluation.metrics import mean_ndcg
from twotower.evaluation.results import RivalLists
from twotower.evaluation.signals import Kind, ScoreTable, Signal, Signals
from twotower.version.quality import RivalKind
from twotower.version.sequences import Sequences

TUNING_USERS = 1000
# The settings that are tried. Of two that do equally well, the first is taken.
HALF_LIVES = (16, 64, 4, 256, 1, 1 / 4, 1 / 24)
NEIGHBOUR_HALF_LIVES = (64, 8, 1)
# Under any half-life, age alone orders the many items that a user had once. With no decay they
# tie, and the bestsellers order them, which in a grocer is the better guess.
OWN_HALF_LIVES = (*HALF_LIVES, math.inf)
NEIGHBOUR_SHARES = (0.3, 1, 0.1, 4)
BESTSELLER_SHARES = (0.1, 0.03, 0.4, 2, 8)
FILL = 1e-6
"""The share of the bestsellers where they only break ties and fill a list up."""


@dataclass(frozen=True)
class Baseline:
    name: str
    shares: dict[Signal, float]
    """An item's score is the sum of these signals, each times its share."""

    def top(self, table: ScoreTable, k: int) -> np.ndarray:
        scores = np.sum([share * table.scores[s] for s, share in self.shares.items()], axis=0)
        return table.rows[np.argsort(-scores, kind="stable")[:k]]

    @property
    def description(self) -> str:
        signals = {signal: share for signal, share in self.shares.items() if share > FILL}
        if len(signals) > 1:
            return " + ".join(f"{share:g} × {s.kind}" for s, share in signals.items()) + "."
        [(kind, days)] = signals
        what = {
            Kind.BESTSELLERS: "The items with the most events",
            Kind.OWN: "The items that the user had most often",
            Kind.NEIGHBOURS: "The items that share the most users with the user's items",
        }
        if days == math.inf:
            return f"{what[kind]}, however long ago; of equals, the bestsellers come first."
        count, unit = (days, "day") if days >= 1 else (days * 24, "hour")
        return f"{what[kind]}; an event counts half after {count:g} {unit}{'s' * (count > 1)}."


def tune(signals: Signals, users: Sequence[HeldOutUser], k: int) -> list[Baseline]:
    """Each signal's half-life, and then the blend's shares, by NDCG@k for these users."""
    sales = [Signal(Kind.BESTSELLERS, days) for days in signals.half_lives]
    personal = [[Signal(Kind.NEIGHBOURS, days) for days in NEIGHBOUR_HALF_LIVES]]
    if not signals.rules.types.ruling_out(signals.rules.exclude_seen).all():
        personal.append([Signal(Kind.OWN, days) for days in OWN_HALF_LIVES])
    tables = list(signals.tables(users, [*sales, *(s for kind in personal for s in kind)], k))
    targets = [user.target_rows() for user in users]

    def best(name: str, settings: list[dict[Signal, float]]) -> Baseline:
        def ndcg(baseline: Baseline) -> float:
            lists = [baseline.top(table, k).tolist() for table in tables]
            return mean_ndcg(lists, targets, k) if users else 0

        return max((Baseline(name, shares) for shares in settings), key=ndcg)

    bestsellers = best(Kind.BESTSELLERS, [{signal: 1} for signal in sales])
    [recent] = bestsellers.shares
    tuned = [best(kind[0].kind, [{s: 1, recent: FILL} for s in kind]) for kind in personal]
    neighbours, *own = (next(iter(baseline.shares)) for baseline in tuned)
    blends = [
        dict.fromkeys(own, 1.0) | {neighbours: near, recent: popular}
        for near, popular in product(NEIGHBOUR_SHARES if own else [1], BESTSELLER_SHARES)
    ]
    parts = [bestsellers, *tuned]
    return [*parts, best("blend", [*blends, *(part.shares for part in parts)])]


def tuned_on_last_period(
    log: Callable[[], Iterable[Sequences]], rules: ListRules, end: int, period: int, k: int
) -> tuple[Signals, list[Baseline]]:
    """For the `period` after a log's `end`: tuned on the one before, then given the whole log."""

    def hiding_from(time: int) -> Iterable[Sequences]:
        return (sequences.held_out_from(time) for sequences in log())

    cut = end - period
    users = list(islice(held_out_users(hiding_from(cut), rules), TUNING_USERS))
    baselines = tune(Signals(hiding_from(cut), rules, cut, HALF_LIVES), users, k)
    return Signals(hiding_from(end), rules, end, HALF_LIVES), baselines


def baseline_lists(
    signals: Signals,
    baselines: Sequence[Baseline],
    users: Sequence[HeldOutUser],
    k: int,
    names: Callable[[np.ndarray], list[str]],
) -> list[RivalLists]:
    """`names` gives the ids of rows."""
    rivals = [RivalLists(str(b.name), RivalKind.BASELINE, b.description, []) for b in baselines]
    used = list(dict.fromkeys(signal for baseline in baselines for signal in baseline.shares))
    for table in signals.tables(users, used, k):
        for baseline, rival in zip(baselines, rivals, strict=True):
            rival.lists.append(names(baseline.top(table, k)))
    return rivals
