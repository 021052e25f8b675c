"""What training asks before each event: which part of the history is read, and when.

A request rarely comes straight after the user's last event, and should find what they want over
the coming days. So most events are predicted from further back than the event before.
"""

import numpy as np

from twotower.model.layout import Layout, lay_out

SKIP_SHARE = 0.7  # read the history only up to a random earlier event
BASKET_SHARE = 0.9  # read nothing of the predicted event's own basket
AS_OF_SHARE = 0.2  # ask at the as-of, as a request that names no time does, whenever it really is
UNTIMED_SHARE = 0.1  # give the history without its times


def ask(
    users: np.ndarray, times: np.ndarray, as_of: int, skips: bool, random: np.random.Generator
) -> Layout:
    """users and times [slices, span]: a query for each event but the first."""
    known = users[:, 1:] == users[:, :-1]
    skip, basket, vague, depth = random.random((4, *known.shape))
    vague = vague < AS_OF_SHARE

    previous = np.arange(known.shape[1])
    first = np.maximum.accumulate(np.where(known, 0, previous + 1), 1)
    earlier = first + (depth * (previous + 1 - first)).astype(int)
    last = np.where((skip < SKIP_SHARE) & ~vague & skips, earlier, previous)
    before_basket = np.maximum.accumulate(np.where(np.diff(times) != 0, previous, -1), 1)
    whole = (basket < BASKET_SHARE) & (before_basket >= first)
    last = np.where(whole, np.minimum(last, before_basket), last)

    timed = random.random(len(users)) >= UNTIMED_SHARE
    at = np.where(vague, as_of, times[:, 1:])
    return lay_out(users[:, :-1], times[:, :-1], timed, at, np.where(known, last, -1))
