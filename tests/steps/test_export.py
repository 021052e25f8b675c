import os

import numpy as np
import pandas as pd
import pytest

from tests.project import DAYS, Project, day, events_before, make_events, make_items
from tests.versions import copy_version, named, release
from twotower import Retriever
from twotower.pipeline import Pipeline
from twotower.serving.request import Request
from twotower.steps.export.folder import check_parts


def exported(project):
    """The folder that LIVE names, and its lists."""
    name = (project.folder / "exports" / "LIVE").read_text().strip()
    return name, pd.read_parquet(project.folder / "exports" / name)


def folders(project):
    return {path.name for path in (project.folder / "exports").iterdir() if path.is_dir()}


def test_one_file_names_the_live_versions_export_after_every_kind_of_release(project):
    project.append("[export]\nk = 3\nkeep = 2\nreasons = true\nexclude_seen = false\n")
    (project.folder / "exports" / "mine").mkdir(parents=True)
    release(project.store, project.live)
    project.store.objects.delete("log/0000000001.json")
    night = project.cli("run", "--as-of", day(DAYS - 5))
    assert night.status == 0, night.err
    first = night["version"]
    name, lists = exported(project)
    users = events_before(day(DAYS - 5)).user_id.unique()
    assert sorted(lists.user_id) == sorted(users) and {name, *lists.version} == {first}
    assert set(lists.item_ids.map(len)) == set(lists.reasons.map(len)) == {3}
    assert "00000" in set(lists.item_ids.explode())

    project.write("items.parquet", make_items()[1:])
    second = project.cli("reembed")["version"]
    name, lists = exported(project)
    assert name == second and "00000" not in set(lists.item_ids.explode())
    assert project.cli("rollback").status == 0 and exported(project)[0] == first
    third = copy_version(project.store, project.store, named("third")).version
    (project.folder / "exports" / third).mkdir()
    (project.folder / "exports" / third / "part-0.parquet").write_text("left by a kill")
    assert project.cli("promote", third).status == 0 and exported(project)[0] == third
    assert folders(project) == {"mine", second, third}

    project.append("[prune]\nkeep = 0\ngrace_hours = 0\n")
    assert project.cli("prune")["exports"] == [second] and folders(project) == {"mine", third}


def test_a_failed_export_leaves_no_stale_pointer_and_is_made_up_for(project, monkeypatch):
    project.append("[export]\nk = 1\n")
    Pipeline().export_live(project.config)
    copy_version(project.store, project.store, "second")
    with monkeypatch.context() as patch:
        patch.setattr(
            "twotower.steps.export.tables.check_parts", lambda draft, _: check_parts(draft, 0)
        )
        failed = project.cli("promote", "second")
    assert failed.status == 1 and "second went live. Only its export failed" in failed.err
    assert not (project.folder / "exports" / "LIVE").exists()
    assert project.cli("promote", "second").status == 0 and exported(project)[0] == "second"

    project.file.write_text(project.file.read_text().replace("k = 1", "k = 2"))
    Pipeline().export_live(project.config)
    assert set(exported(project)[1].item_ids.map(len)) == {2}


def test_other_accounts_can_read_no_history_and_no_export(spark, tmp_path):
    project = Project.create(tmp_path, make_events(users=50), more="[export]\nk = 1\n")
    before = os.umask(0o022)
    try:
        assert project.cli("run", "--as-of", day(DAYS))["outcome"] == "promoted"
    finally:
        os.umask(before)
    tops = [tmp_path / name for name in ("store", "work", "exports")]
    made = [*tops, *(path for top in tops for path in top.rglob("*"))]
    assert len(made) > 40 and {path.stat().st_mode & 0o077 for path in made} == {0o040, 0o050}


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


def test_the_pointer_never_names_a_version_that_was_rolled_back(project):
    project.append("[export]\nk = 1\n")
    first, pointer, seen = project.live, project.folder / "exports" / "LIVE", []
    pointer.parent.mkdir()
    pointer.write_text("rolled-back")

    def overtaken_and_interrupted(run, job):
        seen.append(pointer.exists())
        release(project.store, "another")
        pointer.write_text("another")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Pipeline(overtaken_and_interrupted).export_live(project.config)
    assert seen == [False] and pointer.read_text() == "another" != first
