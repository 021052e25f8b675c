"""For each past request: its own items' features, and what the user went on to take."""

from typing import NamedTuple

import numpy as np

from twotower.arrays import concat_ranges, find
from twotower.event_types import EventTypes
from twotower.model.own_items import FlatHistories, OwnItems
from twotower.training.popularity import Popularity
from twotower.training.repeats.requests import PastRequests
from twotower.version.repeats import RepeatItems

REQUESTS_PER_BATCH = 256
UNTAKEN_PER_REQUEST = 48  # about this many of the own items that were not taken are kept
MIN_TARGET_WEIGHT = 0.02  # as a share of the request's heaviest target; less counts as not taken


class Examples(NamedTuple):
    """Pairs of a request and an own item, in the order of the requests."""

    features: list[str]
    values: np.ndarray
    """[pairs, features]"""
    log_p: np.ndarray
    """[pairs]: the log of the pair's chance of having been kept."""
    taken: np.ndarray
    """[pairs]: its weight as a target."""
    sizes: np.ndarray
    """[requests]: how many pairs each has."""
    totals: np.ndarray
    """[requests]: the weight of all its targets, own and new."""


def examples_of(
    requests: PastRequests,
    items: RepeatItems,
    popularity: Popularity,
    types: EventTypes,
    random: np.random.Generator,
) -> Examples:
    events = requests.events
    # A user's own later events are among an item's counts, and would give the answer away.
    whole = OwnItems(FlatHistories(events.users, events.items, events.times, events.types), types)
    whole_keys, whole_counts = whole.owners << 32 | whole.rows, whole.repeat_counts()
    parts, count = [], len(requests.at)
    for batch in np.array_split(np.arange(count), count // REQUESTS_PER_BATCH + 1):
        own, at = OwnItems(_histories(requests, batch), types), requests.at[batch]
        users = events.users[requests.cuts[batch]][own.owners]
        others = items.counts[own.rows] - whole_counts[find(whole_keys, users << 32 | own.rows)]
        then = popularity.by_half_life(own.rows, popularity.period(at)[own.owners])
        features = own.features(at, requests.timed[batch], others, then)
        taken, totals = _targets(requests, batch, own)
        chance = np.minimum(UNTAKEN_PER_REQUEST / np.bincount(own.owners), 1)[own.owners]
        chance[taken > 0] = 1
        kept = np.flatnonzero(random.random(len(chance)) < chance)
        values = np.stack([each[kept] for each in features.values()], axis=1, dtype=np.float32)
        sizes = np.bincount(own.owners[kept], minlength=len(batch))
        parts.append((values, np.log(chance[kept]), taken[kept], sizes, totals))
    return Examples(list(features), *map(np.concatenate, zip(*parts, strict=True)))


def _histories(requests: PastRequests, batch: np.ndarray) -> FlatHistories:
    events, lengths = requests.events, (requests.cuts - requests.starts)[batch]
    positions = concat_ranges(requests.starts[batch], lengths)
    owners = np.arange(len(batch)).repeat(lengths)
    times = np.where(requests.timed[batch][owners], events.times[positions], positions)
    return FlatHistories(owners, events.items[positions], times, events.types[positions])


def _targets(
    requests: PastRequests, batch: np.ndarray, own: OwnItems
) -> tuple[np.ndarray, np.ndarray]:
    """Each own item's weight as a target, and each request's total with the new items.

    An item counts once, by its heaviest coming event, and for less the longer that is after the
    request's first target. All of a request's targets together weigh as much as the heaviest, so
    that a large basket counts no more than a small one.

    Just after an event, a target must also come within the session, or its weight goes to the new
    items. Otherwise a weekly shopper's milk would be due again at once: it is in the next basket.
    """
    events, lengths = requests.events, (requests.ends - requests.cuts)[batch]
    positions = concat_ranges(requests.cuts[batch], lengths)
    is_target = events.weights[positions] > 0
    positions, owners = positions[is_target], np.arange(len(batch)).repeat(lengths)[is_target]
    horizons = requests.horizons[batch]
    firsts = owners.searchsorted(np.arange(len(batch)))
    delays = events.times[positions] - events.times[positions[firsts]][owners]
    weights = events.weights[positions] * np.exp(-delays / horizons[owners])
    heaviest = np.maximum.reduceat(weights, firsts)
    counted = weights >= MIN_TARGET_WEIGHT * heaviest[owners]
    keys, inverse = np.unique(
        (owners << 32 | events.items[positions])[counted], return_inverse=True
    )
    by_item = np.zeros(len(keys))
    np.maximum.at(by_item, inverse, weights[counted])
    by_item *= (heaviest / np.bincount(keys >> 32, by_item))[keys >> 32]
    found = find(keys, own.owners << 32 | own.rows)
    waits = (events.times[positions[firsts]] - requests.at[batch]) * requests.just_after[batch]
    in_time = np.exp(-waits / horizons)
    taken = by_item[found] * (found >= 0) * in_time[own.owners]
    return taken, heaviest
