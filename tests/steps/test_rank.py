"""The ranker, on a shop where people go back to sellers in a way that no tower can learn."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import DAYS, START, Project, day, make_items
from twotower.event_types import EventTypes
from twotower.index.exact import Hits
from twotower.serving.ranking.features import RankerFeatures
from twotower.steps.rank import WINDOWS
from twotower.version.activity import RecentEvents, write_recent_events
from twotower.version.files import LABELS
from twotower.version.labels import Labels, write_labels


def test_a_ranker_that_wins_ships_in_the_version_and_outlives_a_reembed(spark, tmp_path):
    rng, users = np.random.default_rng(0), np.arange(1500).repeat(6)
    items = make_items(600).assign(taste=[f"seller {n % 150}" for n in range(600)], title="a thing")
    # Five items of any sellers, and then another from one of those.
    bought = rng.integers(600, size=(1500, 6))
    bought[:, 5] = (bought[np.arange(1500), rng.integers(5, size=1500)] + 150) % 600
    events = pd.DataFrame({"user_id": users, "item_id": items.item_id[bought.ravel()].to_numpy()})
    events["timestamp"] = START + pd.to_timedelta(
        np.sort(rng.integers(DAYS * 86400, size=(1500, 6))).ravel(), "s"
    )
    project = Project.create(tmp_path, events, items, more="[model]\ndim = 8\n[rank]\n")
    assert "with it and" in project.cli("run", "--as-of", day(DAYS)).err

    def hits(**options):
        history = [f"{n:05}" for n in range(5, 10)]
        found = project.ask(history=history, k=15, **options).item_ids
        return sum(5 <= int(item) % 150 < 10 for item in found)

    assert hits() >= 13 and hits(rank=False) < 10
    project.write("items.parquet", items.drop(index=range(100, 120)))
    assert project.cli("reembed")["outcome"] == "promoted"
    assert project.ask(history=["00007"], k=5) != project.ask(history=["00007"], k=5, rank=False)
    assert {int(item) % 150 for item in project.ask(history=["00007"], k=3).item_ids} == {7}
    capped = project.ask(history=["00007"], k=40, candidates=40, max_per={"taste": 1}).scores
    assert len(capped) == 40 and capped == sorted(capped, reverse=True)
    long = project.ask(history=["00007"], k=600, candidates=50)
    assert long.item_ids[50:] == project.ask(history=["00007"], k=600, rank=False).item_ids[50:]

    project.file.write_text(project.file.read_text().replace("[rank]", ""))
    without = project.cli("run", "--as-of", day(DAYS))
    assert (without.status, without["checks"]["live version"]) == (3, False)
    assert "Its recall@10 is lower" in without.err and "its config has no [rank]" in without.err
    assert "It lacks the ranker of the version that was live." in without.err


def test_a_ranker_that_loses_is_left_out_and_the_run_says_so(project, monkeypatch):
    def backwards(self, history, user, hits, candidates):
        return Hits(hits.rows[::-1], hits.scores)

    monkeypatch.setattr("twotower.serving.ranking.ranker.Ranker.reorder", backwards)
    project.append("[rank]\n")
    reply = project.cli("run", "--as-of", day(DAYS - 4))
    assert reply["outcome"] == "promoted" and "goes out without it" in reply.err
    assert project.ask(user_id="u1") == project.ask(user_id="u1", rank=False)


def test_features_by_hand_see_neither_held_out_events_nor_the_future(tmp_path):
    users = {
        "items": [[0, 1, 3], [0, 2], [2]],
        "times": [[1, 2, 9], [3, 8], [4]],
        "new": [[True] * 3, [True] * 2, [True]],
        "held": [1, 0, 0],
    }
    pq.write_table(pa.table(users), tmp_path / "part.parquet")
    write_recent_events(tmp_path, tmp_path, EventTypes())
    write_labels(tmp_path, [pa.chunked_array([[["a"], ["b"], ["a", "b"], None]])])
    brands = {"brand": Labels(tmp_path / LABELS / "0")}
    features = RankerFeatures(
        np.eye(4, 5, dtype=np.float16), RecentEvents(tmp_path), brands, WINDOWS
    )
    hits = Hits(np.array([3, 2, 1, 0]), np.array([4, 3, 2, 1], np.float32))

    def table(history, time=None):
        found = features.table(np.array(history), np.zeros(5), hits, time)
        return {name: values.tolist() for name, values in found.items()}

    now, then = table([0, 0, 1]), table([0], time=8)
    assert (now["share:1"], then["share:1"]) == ([0, 0.4, 0.2, 0.4], [0, 0.25, 0.25, 0.5])
    assert (now["repeats"], now["repeated lately"]) == ([0, 0, 1, 2], [0, 0, 1, 0.5])
    assert now["often:brand"] == pytest.approx([0, 2 / 3, 1 / 3, 2 / 3])
    assert now["lately:brand"] == [0, 1, 1, 0.5]
    assert [score > 0 for score in then["neighbours"]] == [False, False, True, True]
    assert now["neighbours"][1] > 0
