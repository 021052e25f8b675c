"""From several sources' lists for the same users to the figures that compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from twotower.evaluation.metrics import Targets, estimate, measure, user_weights
from twotower.version.quality import Results, Rival, RivalKind, Scores

ItemLists = list[list[str]]
"""The ids recommended to each held-out user, best first."""


@dataclass(frozen=True)
class RivalLists:
    name: str
    kind: RivalKind
    description: str
    lists: ItemLists
    length: int | None = None
    """Set if its lists were cut short. A lead over it at a greater k then counts as unmeasured."""

    def of_users(self, users: Sequence[int]) -> "RivalLists":
        return replace(self, lists=[self.lists[user] for user in users])


def longest_telling_k(items: int) -> int:
    """A tenth of the catalogue. In a longer list, any rule finds most of the targets."""
    return max(1, items // 10)


def compare(
    name: str,
    lists: ItemLists,
    rivals: Sequence[RivalLists],
    targets: Sequence[Targets],
    ks: Sequence[int],
    deciding_ks: list[int] | None = None,
) -> Results:
    """The best baseline is that of the highest NDCG at the longest k, which weighs every place.

    Every k is measured. Only `deciding_ks`, if given, decide a standing.
    """
    weights, ours = user_weights(targets), measure(lists, targets, ks)
    scored = []
    for rival in rivals:
        theirs = measure(rival.lists, targets, ks)
        lead = {metric: estimate(ours[metric] - theirs[metric], weights) for metric in ours}
        for metric in lead:
            is_longer = rival.length and int(metric.partition("@")[2]) > rival.length
            if is_longer and lead[metric].value >= 0:
                lead[metric] = lead[metric].model_copy(update={"noise": None})
        scored.append(
            Rival(
                name=rival.name,
                kind=rival.kind,
                description=rival.description,
                metrics={metric: estimate(values, weights) for metric, values in theirs.items()},
                lead=lead,
                deciding_ks=deciding_ks,
            )
        )
    baselines = [rival for rival in scored if rival.kind is RivalKind.BASELINE]
    baselines.sort(key=lambda rival: -rival.metrics[f"ndcg@{max(ks)}"].value)
    metrics = {metric: estimate(values, weights) for metric, values in ours.items()}
    return Results(
        users=len(targets),
        ks=list(ks),
        ours=Scores(name=name, metrics=metrics),
        rivals=baselines + [rival for rival in scored if rival.kind is not RivalKind.BASELINE],
    )
