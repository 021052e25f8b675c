"""The same lists, scored on a part of the users or of their held-out events."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from twotower.evaluation.holdout import HeldOutUser
from twotower.evaluation.metrics import MIN_USERS
from twotower.evaluation.results import ItemLists, RivalLists, compare
from twotower.event_types import EventTypes
from twotower.version.ids import Ids
from twotower.version.quality import Segment


class Part(NamedTuple):
    name: str
    description: str
    kept: list[np.ndarray]
    """For each user, which of their targets count."""


def of_users(name: str, description: str, users: Sequence[HeldOutUser], chosen: np.ndarray) -> Part:
    kept = [np.full(len(user.targets), flag) for user, flag in zip(users, chosen, strict=True)]
    return Part(name, description, kept)


def standard_parts(users: Sequence[HeldOutUser], types: EventTypes) -> Iterator[Part]:
    if types:
        name = " or ".join(types.heaviest)
        heaviest = [user.weights == types.weights.max() for user in users]
        yield Part(f"type {name}", "Only hidden events of the heaviest type.", heaviest)
    repeats = [np.isin(user.targets, user.history) for user in users]
    yield Part("repeats", "Only items that the user has had before.", repeats)
    yield Part("new to the user", "Only items that the user has not had.", [~r for r in repeats])
    lengths = np.array([len(user.history) for user in users])
    most = int(np.median(lengths))
    events = f"{most:,} earlier event{'s' * (most > 1)}"
    yield of_users("light users", f"Users with up to {events}.", users, lengths <= most)
    yield of_users("heavy users", f"Users with more than {events}.", users, lengths > most)


def score_part(
    part: Part,
    users: Sequence[HeldOutUser],
    items: Ids,
    ours: tuple[str, ItemLists],
    rivals: Sequence[RivalLists],
    ks: Sequence[int],
    deciding_ks: list[int],
) -> Segment | None:
    """None if it has too few users, or leaves nothing out."""
    chosen = [number for number, kept in enumerate(part.kept) if kept.any()]
    if len(chosen) < MIN_USERS or all(kept.all() for kept in part.kept):
        return None
    targets = [users[number].target_ids(items, part.kept[number]) for number in chosen]
    name, lists = ours
    theirs = [rival.of_users(chosen) for rival in rivals]
    results = compare(name, [lists[n] for n in chosen], theirs, targets, ks, deciding_ks)
    return Segment(name=part.name, description=part.description, **dict(results))
