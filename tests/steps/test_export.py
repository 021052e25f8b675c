import numpy as np
import pandas as pd
import pytest

from tests.project import DAYS, day, events_before
from tests.versions import copy_version
from twotower import Retriever
from twotower.run import Run
from twotower.serving.request import Request
from twotower.steps.export import export


def test_each_user_is_there_once_and_old_nightly_exports_go(project):
    project.append("[export]\nk = 3\nkeep = 1\nreasons = true\n")
    (project.folder / "exports" / "mine").mkdir(parents=True)
    for name in ("first", "second"):
        export(Run(project.config, copy_version(project.store, project.store, name)))
    assert {path.name for path in (project.folder / "exports").iterdir()} == {"mine", "second"}
    lists = pd.read_parquet(project.folder / "exports" / "second")
    users = events_before(day(DAYS - 5)).user_id.unique()
    assert sorted(lists.user_id) == sorted(users) and set(lists.version) == {"second"}
    assert set(lists.item_ids.map(len)) == set(lists.reasons.map(len)) == {3}


def test_exported_vectors_give_the_retrievers_scores(first_night, tmp_path):
    assert first_night.cli("export", tmp_path / "out", "--vectors")["items"] == 240
    vectors = pd.read_parquet(tmp_path / "out").set_index("item_id").vector
    version, request = Retriever(first_night.config.store).current, Request(user_id="u1", k=5)
    [result] = version.recommend_batch([request])
    scores = np.stack(vectors[result.item_ids]) @ version.user_vector(request)
    assert scores == pytest.approx(result.scores, abs=1e-4)


def test_it_overwrites_nothing_and_leaves_nothing_of_a_bad_request(first_night, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "exists already" in first_night.cli("export", tmp_path).err
    assert first_night.cli("export", tmp_path / "out", "--where", '{"colour": 1}').status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
