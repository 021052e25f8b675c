"""Releases under a reader with four threads."""

import gc
import shutil
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.servers import wait_for
from tests.versions import release
from twotower import Retriever
from twotower.version.store import Store

REQUEST = {"user_id": "u1", "k": 20, "where": {"in_stock": True}}


def test_swaps_fail_no_request_mix_no_versions_and_free_the_old_ones(second_night, tmp_path, full):
    store = Store(shutil.copytree(second_night.folder / "store", tmp_path / "store"))
    names, swaps = store.names(), 100 if full else 10
    expected = {name: Retriever(store.location, name).recommend(**REQUEST) for name in names}
    assert expected[names[0]].scores != expected[names[1]].scores
    done, opened, memory = threading.Event(), [], []

    def ask():
        answers = Counter()
        while not done.wait(0.005):
            result = retriever.recommend(**REQUEST)
            assert result == expected[result.version]
            answers[result.version] += 1
        return answers

    gc.disable()  # a version must go when it is replaced, not when the collector next runs
    try:
        with (
            Retriever(store.location, poll_seconds=0.01) as retriever,
            ThreadPoolExecutor(4) as pool,
        ):
            askers = [pool.submit(ask) for _ in range(4)]
            try:
                for name in names * (swaps // 2):
                    opened.append(weakref.ref(retriever.current.index))
                    release(store, name)
                    wait_for(lambda name=name: retriever.version == name)
                    memory.append(psutil.Process().memory_info().rss / 1e6)
            finally:
                done.set()
        assert not any(reference() for reference in opened)
    finally:
        gc.enable()
    answers = sum((asker.result() for asker in askers), Counter())
    assert set(answers) == set(names)
    early, late = max(memory[: swaps // 2]), max(memory[swaps // 2 :])
    assert late < early + 20
    print(f"\n{swaps} swaps, {answers.total():,} answers; {early:.0f} MB, then {late:.0f} MB")
