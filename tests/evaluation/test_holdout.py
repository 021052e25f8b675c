import pyarrow as pa
import pyarrow.parquet as pq

from twotower.evaluation.holdout import newest_held_out
from twotower.event_types import EventTypes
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
    for name in ("catalog", "sequences"):
        (tmp_path / name).mkdir()
    pq.write_table(pa.table({"listed": [True] * 4 + [False]}), tmp_path / "catalog/0.parquet")
    rows = [
        {"holdout": holdout, "items": items, "times": times, "held": held}
        | {"new": [True] * len(items), "context:step": [f"s{time}" for time in times]}
        for holdout, items, times, held in USERS
    ]
    for part in (0, 1):
        pq.write_table(
            pa.Table.from_pylist(rows)[3 * part :][:3], tmp_path / f"sequences/{part}.parquet"
        )

    def found(limit, exclude_seen):
        users = newest_held_out(tmp_path, Holdout.GATE, limit, exclude_seen, EventTypes())
        return [(u.history.tolist(), u.at, u.context["step"], u.targets.tolist()) for u in users]

    assert found(9, exclude_seen=True) == [([0], 5, "s5", [1, 2])]
    assert found(9, exclude_seen=False) == [([2, 3], 7, "s7", [2]), ([0], 5, "s5", [1, 2])]
    assert found(1, exclude_seen=False) == [([2, 3], 7, "s7", [2])]
    assert newest_held_out(tmp_path, Holdout.RANKER, 9, True, EventTypes()) == []
