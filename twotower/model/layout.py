"""The order and the times of histories, as the buckets that the user tower's attention reads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Lower edges of the buckets: microseconds (0, then 1 s to 4 years), and baskets back.
AGES = np.concatenate([[1], 1e6 * 3.0 ** np.arange(1, 18)]).astype(np.int64)
STEPS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64])
UNTIMED = len(AGES) + 1
NO_HISTORY = UNTIMED + 1
UNREAD = (UNTIMED + 1) * (len(STEPS) + 1)


class Layout(NamedTuple):
    """Who reads whom, and from how far: the bucket of age and of baskets back, or UNREAD."""

    among: Tensor
    """[slices, events, events]: an event reads itself and its user's earlier baskets."""
    towards: Tensor
    """[slices, queries, events]: a query reads its user's events, up to a last one."""
    gaps: Tensor
    """[slices, queries]: the bucket of the wait since that last event."""


def lay_out(
    users: np.ndarray, times: np.ndarray, timed: np.ndarray, at: np.ndarray, last: np.ndarray
) -> Layout:
    """users, times [slices, events]; timed [slices]; at, last [slices, queries].

    `last` is the place of the newest event that a query reads, or -1 if it has no history.
    """
    length = users.shape[1]
    slices, untimed = np.arange(len(users))[:, None], ~timed[:, None]
    baskets = np.cumsum((np.diff(times, prepend=times[:, :1]) != 0) | untimed, 1)
    so_far = (users[:, :, None] == users[:, None]) & np.tri(length, dtype=bool)
    owner, reader, read = np.nonzero(so_far)
    back = baskets[owner, reader] - baskets[owner, read]
    ages = np.searchsorted(AGES, times[owner, reader] - times[owner, read], "right")
    steps = np.searchsorted(STEPS, np.arange(length), "right")[back]
    distances = np.full(so_far.shape, UNREAD)
    distances[so_far] = np.where(timed[owner], ages, UNTIMED) * (len(STEPS) + 1) + steps
    towards = distances[slices, last]
    distances[so_far] = np.where((back > 0) | (reader == read), distances[so_far], UNREAD)
    gaps = np.searchsorted(AGES, at - times[slices, last], "right")
    gaps = np.where(last >= 0, np.where(untimed, UNTIMED, gaps), NO_HISTORY)
    return Layout(*map(torch.from_numpy, (distances, towards, gaps)))
