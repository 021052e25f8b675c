import numpy as np

from twotower.model.layout import NO_HISTORY, UNREAD
from twotower.model.questions import ask

# Two users. The first has the baskets (0, 1) and (2, 3, 4); the second (5) and (6).
USERS = np.tile([7, 7, 7, 7, 7, 8, 8], (2000, 1))
TIMES = np.tile([10, 10, 20, 20, 20, 5, 6], (2000, 1)) * 10**9


def test_a_query_reads_a_beginning_of_its_own_users_past_and_rarely_its_basket():
    layout = ask(USERS, TIMES, 30 * 10**9, True, np.random.default_rng(0))
    known = (layout.gaps != NO_HISTORY).numpy()
    read = (layout.towards != UNREAD).numpy() & known[..., None]
    found = [{tuple(np.flatnonzero(row)) for row in read[:, query]} for query in range(6)]
    beginnings = [tuple(range(length)) for length in (1, 2, 3, 4)]
    assert found == [*({*beginnings[:event]} for event in (1, 2, 3, 4)), {()}, {(5,)}]
    assert read[:, 3, 2].mean() < 0.12


def test_without_skips_a_query_reads_every_earlier_basket():
    layout = ask(USERS, TIMES, 30 * 10**9, False, np.random.default_rng(0))
    assert (layout.towards[:, 1:4, :2] != UNREAD).all()
