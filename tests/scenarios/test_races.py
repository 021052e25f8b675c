"""Eight processes promote, roll back and prune at the same moment, round after round.

Every version is a copy of a real one, and every promotion goes through the real gate.
"""

import os
import random
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import pairwise

from tests.versions import copy_version, named
from twotower.errors import DamagedError, InputError, RefusedError, TwoTowerError
from twotower.pipeline import Pipeline
from twotower.release.actions import resume, rollback
from twotower.release.decision import Mode
from twotower.report.pages import refresh_pages
from twotower.run import Run
from twotower.steps.prune import prune
from twotower.version.plan import Night
from twotower.version.store import Store

PROCESSES = 8


def assert_live_is_whole(store):
    """A version may only go once the log has moved on from it."""
    head = store.log.head()
    try:
        assert not head.live or store.check(head.live)
    except TwoTowerError:
        assert any(entry.was == head.live != entry.live for entry in store.log.tail(50))


@contextmanager
def unless_pruned(store, name):
    """A version that prune has claimed may be half deleted by the time it is judged."""
    try:
        yield
    except (DamagedError, OSError):
        assert store.was_pruned(name)


def spoilt(original):
    """Files that make a version's index another than its record says, so the gate refuses it."""
    folder = original.fetch(original.live()).folder
    return {"index.faiss": folder / "slots.npy"}


def racer(environment, config, original, number, rounds, barrier, told):
    os.environ.update(environment)  # the S3 server may be younger than the fork server
    store, original, rng = Store(config.store), Store(original), random.Random(number)
    template, releases = original.plan(original.live()), []

    def release(plan, mode):
        outcome = Pipeline().release(Run(config, plan), name, mode)
        releases.extend([(outcome.release, plan.version, name)] if outcome.release else [])

    try:
        for turn in range(rounds):
            action = rng.choice(["night", "by hand", "rollback", "prune"] * 2 + ["resume", "bad"])
            name = named(f"{action.replace(' ', '-')}-r{turn}-p{number}")
            if action in ("night", "bad"):
                night = Night(template.as_of, template.night.planned_at + timedelta(seconds=turn))
                store.runs.begin(template.model_copy(update={"version": name}))
                files = spoilt(original) if action == "bad" else None
                plan = copy_version(original, store, name, files, night=night)
            barrier.wait(600)
            with suppress(InputError):  # nothing to roll back to, or a version that prune took
                if action in ("night", "bad"):
                    with suppress(*[RefusedError] * (action == "bad")):
                        release(plan, Mode.AUTOMATIC)
                    store.runs.end(name)
                elif action == "by hand" and (names := store.names()):
                    with unless_pruned(store, chosen := rng.choice(names)), suppress(RefusedError):
                        release(store.manifest(chosen).plan, Mode.BY_HAND)
                elif action == "rollback":
                    entry = rollback(store, name)
                    releases.append((entry.number, entry.live, name))
                    refresh_pages(store)
                elif action == "prune" and store.log.live():
                    prune(config)
                elif action == "resume":
                    resume(store, name)
            assert_live_is_whole(store)
    except BaseException:
        barrier.abort()
        raise
    finally:
        told.put(releases)


def test_no_release_is_lost_and_no_live_version_deleted(
    first_night, location, tmp_path, full, processes
):
    rounds = {False: (12, 200), True: (4, 20)}["://" in location][full]
    prune_at_once = first_night.config.prune.model_copy(update={"keep": 2, "grace_hours": 0})
    places = {"store": location, "workdir": str(tmp_path / "work"), "prune": prune_at_once}
    shared = (
        dict(os.environ),
        first_night.config.model_copy(update=places),
        first_night.config.store,
    )
    barrier, told = processes.Barrier(PROCESSES), processes.Queue()
    racers = [
        processes.Process(target=racer, args=(*shared, n, rounds, barrier, told))
        for n in range(PROCESSES)
    ]
    for process in racers:
        process.start()
    claimed = sorted(release for _ in racers for release in told.get(timeout=3000))
    for process in racers:
        process.join()
    assert [process.exitcode for process in racers] == [0] * PROCESSES

    store = Store(location)
    log = store.log.tail(10**6)
    moves = [entry for entry in log if entry.action in ("promote", "rollback")]
    assert claimed == [(entry.number, entry.live, entry.reason) for entry in moves]
    assert all(later.was == earlier.live for earlier, later in pairwise(log))
    assert not [entry for entry in log if "-bad-" in entry.live]
    doomed = set()
    for entry in log:
        doomed |= set(entry.being_pruned)
        assert not doomed & {entry.live, *entry.targets}
    for name in (log[-1].live, *log[-1].targets):
        assert store.fetch(name) and not store.verdict(name).failed
    pages = {name: store.reports.page(name) for name in store.names()}
    assert [name for name, page in pages.items() if b">Live</h1>" in (page or b"")] == [
        log[-1].live
    ]
    actions = Counter(entry.action for entry in log)
    assert actions["promote"] and actions["rollback"]
    print(f"\n{rounds} rounds in {location}: {dict(actions)}, {len(doomed)} versions deleted")
