from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from twotower.evaluation.comparison import recent
from twotower.evaluation.holdout import ListRules, newest_held_out, unseen_by
from twotower.event_types import EventTypes
from twotower.times import DAY, HOUR
from twotower.version.sequences import Holdout

# The holdout, the items, their times, and how many are held out. Item 4 is no longer listed.
USERS = [
    ("gate", [0, 1, 2], [1, 5, 5], 2),
    ("gate", [3], [9], 1),  # no history
    ("stop", [0, 1], [1, 9], 1),
    ("gate", [0, 4], [1, 8], 1),  # no target that may be returned
    (None, [], [], 0),
    ("gate", [2, 3, 2], [2, 3, 7], 1),  # a repeat
]


def test_held_out_users_are_the_newest_with_a_history_and_a_target(tmp_path):
    (tmp_path / "sequences").mkdir()
    rows = [
        {"user_id": f"u{n}", "holdout": holdout, "items": items, "times": times, "held": held}
        | {"new": [True] * len(items), "context:step": [f"s{time}" for time in times]}
        for n, (holdout, items, times, held) in enumerate(USERS)
    ]
    for part in (0, 1):
        pq.write_table(
            pa.Table.from_pylist(rows)[3 * part :][:3], tmp_path / f"sequences/{part}.parquet"
        )

    def held_out(limit, exclude_seen, holdout=Holdout.GATE):
        rules = ListRules(np.arange(5) < 4, EventTypes(), exclude_seen)
        return newest_held_out(tmp_path, holdout, limit, rules)

    def found(limit, exclude_seen):
        users = held_out(limit, exclude_seen)
        return [(u.history.tolist(), u.at, u.context["step"], u.targets.tolist()) for u in users]

    assert found(9, exclude_seen=True) == [([0], 5, "s5", [1, 2])]
    assert found(9, exclude_seen=False) == [([2, 3], 7, "s7", [2]), ([0], 5, "s5", [1, 2])]
    assert found(1, exclude_seen=False) == [([2, 3], 7, "s7", [2])]
    assert held_out(9, True, Holdout.RANKER) == []

    # This version trained on u5's events up to time 3, and does not know u9.
    user = held_out(1, exclude_seen=False)[0]
    asked = [replace(user, user_id=name, at=at) for name, at in (("u5", 3), ("u5", 4), ("u9", 0))]
    assert [(u.user_id, u.at) for u in unseen_by(tmp_path, asked)] == [("u5", 4), ("u9", 0)]


def test_old_events_are_judged_only_where_the_last_two_weeks_have_too_few():
    def kept(users, apart):
        return len(recent([SimpleNamespace(at=-number * apart) for number in range(users)]))

    assert (kept(999, HOUR), kept(999, DAY), kept(50, DAY), kept(0, DAY)) == (14 * 24, 200, 50, 0)
