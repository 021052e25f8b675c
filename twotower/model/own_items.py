"""A user's own items, and what their whole history says about taking each again. No torch.

Training and requests both get the repeat term's features here. A stored network names the features
that it reads, so a feature may be added, but one that changes its meaning needs a new name.
"""

from typing import NamedTuple

import numpy as np

from twotower.event_types import EventTypes

SECOND = 1e6  # in microseconds
HALF_LIVES_IN_DAYS = (0.02, 1, 7, 30, 120)
HALF_LIVES_IN_EVENTS = (8, 64, 512)
PRIOR_USERS = 3  # an item's rates are shrunk as if this many more users had not come back to it

Features = dict[str, np.ndarray]


class FlatHistories(NamedTuple):
    """Some histories end to end, each oldest first. Each array has an entry for each event."""

    owners: np.ndarray
    """The number of the event's history, ascending."""
    rows: np.ndarray
    times: np.ndarray
    """Epoch microseconds. A history that has none numbers its events instead."""
    types: np.ndarray


class RepeatCounts(NamedTuple):
    """What users did with an item. Each user adds a bounded amount, however often they took it."""

    users: np.ndarray
    came_back: np.ndarray
    """Users with a later event on it, each by that event's share of the heaviest weight."""
    buyers: np.ndarray
    """Users with an event of the heaviest type."""
    repeat_buyers: np.ndarray
    """Users with such events at several times."""
    log_purchases: np.ndarray
    """The sum over buyers of the log of their number of such times."""
    log_gaps: np.ndarray
    """The sum over repeat buyers of the log of their mean gap in seconds."""


class OwnItems:
    """The distinct pairs of a history and an item, by history and then by row.

    Histories [7, 3, 7] and [3] give `owners` [0, 0, 1] and `rows` [3, 7, 3]. Here a purchase is an
    event of the heaviest type, and a basket is a history's events of one time.
    """

    def __init__(self, histories: FlatHistories, types: EventTypes) -> None:
        self._histories, self._types = histories, types
        keys = histories.owners.astype(np.int64) << 32 | histories.rows
        self._order = np.argsort(keys, kind="stable")
        # From here on, events are in that order: each pair's together, oldest first.
        keys, self._times = keys[self._order], histories.times[self._order]
        self._codes = histories.types[self._order]
        is_first = _differs(keys)
        self._pairs = is_first.cumsum() - 1
        self._first = np.flatnonzero(is_first)
        self._last = np.append(self._first[1:], len(keys))[: len(self._first)] - 1
        self.owners, self.rows = keys[self._first] >> 32, keys[self._first] & 0xFFFFFFFF

        bought = np.flatnonzero(types.is_heaviest[self._codes])
        bought = bought[_differs(self._pairs[bought]) | _differs(self._times[bought])]
        self._purchases = np.bincount(self._pairs[bought], minlength=len(self.rows))
        # Each pair's first, last but one and last purchase. A pair with none gets another's, or
        # the padding, and every use of them is multiplied by whether there are enough.
        times, ends = np.append(self._times[bought], 0), self._purchases.cumsum()
        first, self._last_bought = times[ends - self._purchases], times[ends - 1]
        self._repeated = self._purchases > 1
        mean_gap = (self._last_bought - first) / np.maximum(self._purchases - 1, 1)
        self._log_gap = _log_seconds(mean_gap) * self._repeated
        last_gap = self._last_bought - times.take(ends - 2, mode="clip")
        self._log_last_gap = _log_seconds(last_gap) * self._repeated

    def type_counts(self) -> np.ndarray:
        """[pairs, types]: how many events of each type."""
        width = len(self._types.weights)
        cells = np.bincount(self._pairs * width + self._codes, minlength=len(self.rows) * width)
        return cells.reshape(-1, width)

    def repeat_counts(self) -> np.ndarray:
        """[pairs, fields of RepeatCounts]: what each pair adds to its item's counts."""
        shares = np.maximum(self._types.weights / self._types.weights.max(), 0)[self._codes]
        is_later = self._times > self._times[self._first][self._pairs]
        counts = RepeatCounts(
            users=np.ones(len(self.rows)),
            came_back=np.maximum.reduceat(shares * is_later, self._first),
            buyers=self._purchases > 0,
            repeat_buyers=self._repeated,
            log_purchases=np.log(np.maximum(self._purchases, 1)),
            log_gaps=self._log_gap,
        )
        return np.stack(counts, axis=1, dtype=np.float32)

    def features(
        self, at: np.ndarray, timed: np.ndarray, others: np.ndarray, popularity: np.ndarray
    ) -> Features:
        """Each feature's value for each pair.

        `at` and `timed` [histories] are each request's time, and whether its history has real
        times. `others` [pairs, fields of RepeatCounts] is what other users did with the item,
        and `popularity` [pairs, half-lives] its popularity at the time of the request.
        """
        counts = RepeatCounts(*np.maximum(others, 0).T)
        has_times = timed[self.owners].astype(np.float32)
        by_time = {name: v * has_times for name, v in self._by_time(at, counts).items()}
        by_others = _by_others(counts) | {
            f"popularity {number}": each for number, each in enumerate(popularity.T)
        }
        return {"timed": has_times} | self._by_order() | by_time | self._by_type() | by_others

    def _by_order(self) -> Features:
        """How often and how many baskets ago, which a history without times also tells."""
        owners, times = self._histories.owners, self._histories.times
        starts_basket = _differs(owners) | _differs(times)
        baskets = starts_basket.cumsum() - 1
        basket_ends = np.append(np.flatnonzero(starts_basket)[1:], len(owners))
        lengths = np.bincount(owners)
        ends = lengths.cumsum()[owners]
        # Counted from the end of an event's basket, as the events in a basket have no order.
        events_ago = (ends - basket_ends[baskets])[self._order].astype(np.float32)
        baskets_ago = (baskets[ends - 1] - baskets)[self._order]
        count, distinct = np.bincount(self._pairs), np.bincount(self.owners)
        return {
            "events": _log(count),
            "purchases": _log(self._purchases),
            "repeated": self._repeated,
            "events since last": _log(events_ago[self._last]),
            "baskets since last": _log(baskets_ago[self._last]),
            "baskets since first": _log(baskets_ago[self._first]),
            "user's events": _log(lengths)[self.owners],
            "user's baskets": _log(np.bincount(owners, starts_basket))[self.owners],
            "user's events per item": (_log(lengths) - _log(distinct))[self.owners],
        } | {
            f"count, halving in {h} events": self._decayed(events_ago, h)
            for h in HALF_LIVES_IN_EVENTS
        }

    def _by_time(self, at: np.ndarray, others: RepeatCounts) -> Features:
        now = at[self.owners]
        days_ago = (np.maximum(now[self._pairs] - self._times, 0) / (86_400 * SECOND)).astype("f4")
        newest = self._histories.times[np.bincount(self._histories.owners).cumsum() - 1]
        was_bought, has_gap = self._purchases > 0, others.repeat_buyers > 0.5
        since_bought = _log_seconds(now - self._last_bought) * was_bought
        others_gap = others.log_gaps / np.maximum(others.repeat_buyers, 1) * has_gap
        return {
            "since last": _log_seconds(now - self._times[self._last]),
            "since first": _log_seconds(now - self._times[self._first]),
            "since bought": since_bought,
            "user's idle time": _log_seconds(at[: len(newest)] - newest)[self.owners],
            "usual gap": self._log_gap,
            "others' gap": others_gap,
            "due by usual gap": _due(since_bought - self._log_gap) * self._repeated,
            "due by last gap": _due(since_bought - self._log_last_gap) * self._repeated,
            "due by others' gap": _due(since_bought - others_gap) * (has_gap & was_bought),
        } | {f"count, halving in {h} days": self._decayed(days_ago, h) for h in HALF_LIVES_IN_DAYS}

    def _by_type(self) -> Features:
        if not self._types:
            return {}
        counts = self.type_counts()
        features: Features = {}
        in_last_basket = self._times == self._times[self._last][self._pairs]
        for code, name in enumerate(self._types.names):
            is_last = np.logical_or.reduceat(in_last_basket & (self._codes == code), self._first)
            features |= {f"count of {name}": _log(counts[:, code]), f"last was {name}": is_last}
        return features

    def _decayed(self, ages: np.ndarray, half_life: float) -> np.ndarray:
        """Each pair's count of events, where an event's worth halves with its age."""
        # The floor keeps the powers clear of denormal floats, which are slow.
        worth = np.exp2(np.maximum(ages * np.float32(-1 / half_life), -30))
        return _log(np.add.reduceat(worth, self._first))


def _by_others(counts: RepeatCounts) -> Features:
    """Only rates. A count over the whole log would tell a past request what sells later."""
    users, buyers = counts.users + PRIOR_USERS, counts.buyers + PRIOR_USERS
    return {
        "others who came back": np.sqrt(counts.came_back / users),
        "others who bought": np.sqrt(counts.buyers / users),
        "others who bought again": np.sqrt(counts.repeat_buyers / buyers),
        "others' purchases": np.sqrt(counts.log_purchases / buyers),
    }


def _differs(values: np.ndarray) -> np.ndarray:
    """Whether each value starts a run: [4, 4, 9] gives [True, False, True]."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def _log(counts: np.ndarray) -> np.ndarray:
    return np.log1p(counts.astype(np.float32))


def _log_seconds(micros: np.ndarray) -> np.ndarray:
    """A request may stand before an event of its history, which then counts as just now."""
    return _log(np.maximum(micros, 0) / SECOND)


def _due(log_ratio: np.ndarray) -> np.ndarray:
    """From -1 just after a purchase, through 0 when one gap has passed, towards 1."""
    return np.tanh(log_ratio / 2)
