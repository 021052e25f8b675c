"""The training query for each event: which part of the history it reads, and at what time.

A request rarely comes straight after the user's last event, and should find what they want over
the coming days. So most events are predicted from further back than the event before.
"""

import numpy as np

from twotower.model.buckets import AttentionBuckets, Bucketizer

SKIP_SHARE = 0.7  # read the history only up to a random earlier event
# In a long slice that event is mostly far back, where it says little about the target.
LONG_SLICE, LONG_SKIP_SHARE = 128, 0.35
BASKET_SHARE = 0.9  # read nothing of the predicted event's own basket
AS_OF_SHARE = 0.2  # put the query at the as-of, where a request that gives no time stands
UNTIMED_SHARE = 0.1  # give the history without its times


def sample_queries(
    bucketizer: Bucketizer,
    users: np.ndarray,
    times: np.ndarray,
    as_of: int,
    skips: bool,
    random: np.random.Generator,
) -> AttentionBuckets[np.ndarray]:
    """users and times [slices, span]: a query for each event but the first.

    For users [7, 7, 7, 8], the first query reads event 0, the second reads event 0 and perhaps 1,
    and the third has no history. `skips` lets a query stop at a random earlier event.
    """
    has_history = users[:, 1:] == users[:, :-1]
    skip, basket, as_of_draw, depth = random.random((4, *has_history.shape))
    at_as_of = as_of_draw < AS_OF_SHARE

    # Positions in the slice: the event before the target, and the first event of the target's user.
    previous = np.arange(has_history.shape[1])
    first = np.maximum.accumulate(np.where(has_history, 0, previous + 1), 1)
    earlier = first + (depth * (previous + 1 - first)).astype(int)
    skip_share = SKIP_SHARE if len(previous) < LONG_SLICE else LONG_SKIP_SHARE
    last = np.where((skip < skip_share) & ~at_as_of & skips, earlier, previous)
    # The last event with an earlier time than the target's.
    before_basket = np.maximum.accumulate(np.where(np.diff(times) != 0, previous, -1), 1)
    hides_basket = (basket < BASKET_SHARE) & (before_basket >= first)
    last = np.where(hides_basket, np.minimum(last, before_basket), last)

    timed = random.random(len(users)) >= UNTIMED_SHARE
    at = np.where(at_as_of, as_of, times[:, 1:])
    return bucketizer(users[:, :-1], times[:, :-1], timed, at, np.where(has_history, last, -1))
