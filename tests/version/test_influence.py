import numpy as np

from twotower.times import DAY
from twotower.version import influence
from twotower.version.sequences import FlatEvents


def events(users, items, days, types=0, held_out=False):
    columns = np.broadcast_arrays(users, items, np.multiply(days, DAY), True, held_out, types, 1)
    return FlatEvents(*columns)


def test_a_user_counts_once_for_each_item_type_and_week():
    log = events(
        users=[0, 0, 0, 0, 0, 1],
        items=[7, 8, 7, 7, 7, 7],
        days=[1, 1, 2, 3, 9, 9],
        types=[0, 0, 0, 1, 0, 0],
    )
    assert influence.counted(log).tolist() == [True, True, False, True, True, True]


def test_only_a_users_newest_events_count_and_never_the_held_out(monkeypatch):
    monkeypatch.setattr(influence, "MAX_USER_EVENTS", 2)
    log = events([0, 0, 0, 0, 2], items=range(5), days=1, held_out=np.arange(5) == 3)
    assert influence.counted(log).tolist() == [False, True, True, False, True]
