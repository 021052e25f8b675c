import numpy as np

from twotower.model.architecture import DEFAULTS
from twotower.model.buckets import Bucketizer
from twotower.training.queries import sample_queries

BUCKETIZER = Bucketizer(DEFAULTS)

# Two users. The first has the baskets (0, 1) and (2, 3, 4); the second (5) and (6).
USERS = np.tile([7, 7, 7, 7, 7, 8, 8], (2000, 1))
TIMES = np.tile([10, 10, 20, 20, 20, 5, 6], (2000, 1)) * 10**9


def test_a_query_reads_a_beginning_of_its_own_users_past_and_rarely_its_basket():
    buckets = sample_queries(BUCKETIZER, USERS, TIMES, 30 * 10**9, True, np.random.default_rng(0))
    has_history = buckets.idle != BUCKETIZER.no_history
    read = (buckets.query_to_event != BUCKETIZER.masked) & has_history[..., None]
    found = [{tuple(np.flatnonzero(row)) for row in read[:, query]} for query in range(6)]
    beginnings = [tuple(range(length)) for length in (1, 2, 3, 4)]
    assert found == [*({*beginnings[:event]} for event in (1, 2, 3, 4)), {()}, {(5,)}]
    assert read[:, 3, 2].mean() < 0.12


def test_without_skips_a_query_reads_every_earlier_basket():
    buckets = sample_queries(BUCKETIZER, USERS, TIMES, 30 * 10**9, False, np.random.default_rng(0))
    assert (buckets.query_to_event[:, 1:4, :2] != BUCKETIZER.masked).all()
