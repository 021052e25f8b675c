import numpy as np
import pytest

from twotower.training.budget import has_stopped_paying, newest_is_kept
from twotower.training.sizing import age_edges


@pytest.mark.parametrize(
    ("scores", "stopped"),
    [
        ([0.3, 0.2, 0.1], False),
        ([0.3, 0.2, 0.1, 0.1], True),
        ([0.3, 0.3001, 0.3002, 0.3003], True),
        ([0.3, 0.2, 0.31, 0.1], False),
        ([None] * 9, False),
    ],
)
def test_training_stops_after_three_rounds_that_gain_next_to_nothing(scores, stopped):
    assert has_stopped_paying(scores, users=500) is stopped


def test_a_dip_is_noise_among_few_users_and_a_loss_among_many():
    assert newest_is_kept([0.3, 0.298], users=100)
    assert not newest_is_kept([0.3, 0.298], users=4000)


def test_buckets_that_the_log_cannot_fill_are_merged():
    users, times = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 50, 52, 500])
    assert age_edges((1, 10, 30, 90), users, times) == (1, 90)
    assert age_edges((1, 10, 30, 90), users, 0 * times) == (1, 10, 30, 90)
