"""A Retriever follows releases, whatever happens to the store or to its own process."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.servers import wait_for
from tests.versions import copy_version, release
from twotower import Retriever, TwoTowerError
from twotower.errors import DamagedError
from twotower.serving.version import open_version
from twotower.version.store import Store

HISTORY = ["00001", "00009"]


def twin(store, name):
    return Path(store.path(copy_version(store, store, name).version))


def eventually(condition):
    wait_for(condition, 60, pause=0.01)


def followers():
    return {thread for thread in threading.enumerate() if thread.name == "twotower"}


def test_with_nothing_released_opening_says_so(tmp_path):
    with pytest.raises(TwoTowerError, match="nothing has been released"):
        Retriever(tmp_path / "store")


def test_it_takes_a_release_by_itself_unless_pinned(project):
    store, first = project.store, project.live
    twin(store, "second")
    pinned = Retriever(store.location, version=first, poll_seconds=0.01)
    with Retriever(store.location, poll_seconds=0.01) as following:
        release(store, "second")
        eventually(lambda: following.recommend(HISTORY).version == "second")
    pinned.refresh()
    assert pinned.recommend(HISTORY).version == first


def test_a_request_never_waits_for_a_version_that_is_loading(project, monkeypatch):
    store, first = project.store, project.live
    twin(store, "second")
    loading, go_on = threading.Event(), threading.Event()

    def slowly(*arguments):
        loading.set()
        go_on.wait(60)
        return open_version(*arguments)

    with Retriever(store.location, poll_seconds=0.01) as retriever:
        monkeypatch.setattr("twotower.serving.follower.open_version", slowly)
        release(store, "second")
        assert loading.wait(60)
        assert retriever.recommend(HISTORY).version == first
        go_on.set()
        eventually(lambda: retriever.version == "second")


def test_the_old_version_outlasts_a_damaged_release_and_a_lost_store(project):
    store, first = project.store, project.live
    index = twin(store, "second") / "index.faiss"
    whole = index.read_bytes()
    with Retriever(store.location, poll_seconds=0.01) as retriever:
        before = retriever.recommend(HISTORY, where={"in_stock": True})
        index.write_bytes(whole[:-1])
        release(store, "second")
        with pytest.raises(DamagedError, match=r"index\.faiss"):
            retriever.refresh()
        shutil.rmtree(store.path(first))
        moved = shutil.move(store.location, project.folder / "away")
        with pytest.raises(TwoTowerError):
            retriever.refresh()
        assert retriever.recommend(HISTORY, where={"in_stock": True}) == before
        shutil.move(moved, store.location)
        index.write_bytes(whole)
        eventually(lambda: retriever.version == "second")


@pytest.mark.parametrize(
    "name", ["towers/user.safetensors", "towers/item.safetensors", "index.faiss"]
)
def test_an_index_and_towers_of_different_builds_are_refused_even_if_whole(project, name):
    content = bytearray((project.store.fetch(project.live).folder / name).read_bytes())
    content[-20] ^= 1
    (project.folder / "other").write_bytes(content)
    copy_version(project.store, project.store, "mixed", {name: project.folder / "other"})
    with pytest.raises(DamagedError, match="do not belong together"):
        Retriever(project.config.store, "mixed")


def test_a_reader_fetches_and_verifies_only_what_serving_needs(second_night, location):
    store = Store(location)
    copy_version(second_night.store, store, "copy")
    unneeded = ("catalog/", "sequences/", "counts/", "towers/item", "towers/training")
    for name in store.manifest("copy").files:
        if name.startswith(unneeded):
            store.objects.delete(f"versions/copy/{name}")
    found = Retriever(location, "copy").recommend(user_id="u1", reasons=True)
    assert found.item_ids == second_night.ask(user_id="u1").item_ids


def test_closing_or_dropping_it_ends_its_thread(first_night):
    before = followers()
    closed, dropped = Retriever(first_night.config.store), Retriever(first_night.config.store)
    assert len(followers() - before) == 2
    closed.close()
    del dropped
    eventually(lambda: followers() <= before)
    assert len(closed.recommend(HISTORY, k=3).item_ids) == 3


FORK = """
import os, signal, sys, time
from tests.serving.test_follow import HISTORY, eventually, release
from twotower import Retriever
from twotower.serving.request import Request
from twotower.version.store import Store

retriever = Retriever(sys.argv[1], poll_seconds=0.01)
requests = [Request(HISTORY * 20, k=5)] * 200
before = retriever.recommend_batch(requests)
if not (child := os.fork()):
    signal.alarm(100)
    assert retriever.recommend_batch(requests)[0].item_ids == before[0].item_ids
    release(Store(sys.argv[1]), "second")
    eventually(lambda: retriever.version == "second")
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
print("pyspark" in sys.modules)
"""


def test_a_forked_child_answers_and_follows_and_both_exit_unclosed(project):
    twin(project.store, "second")
    done = subprocess.run(
        [sys.executable, "-c", FORK, project.config.store],
        env=os.environ | {"OMP_NUM_THREADS": "2"},  # a pool of threads is what a fork breaks
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (done.returncode, done.stdout) == (0, "False\n"), done.stderr
