"""Eight processes promote, roll back and prune at the same moment, round after round."""

import os
import random
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import pairwise
from unittest import mock

from tests.versions import named, plan_of, seal
from twotower.config import Config
from twotower.errors import DamagedError, InputError, TwoTowerError
from twotower.run import Run
from twotower.steps.promote import promote
from twotower.steps.prune import prune
from twotower.release.actions import rollback
from twotower.release.actions import resume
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
    """A version that prune has claimed may be half deleted by the time it is checked."""
    try:
        yield
    except DamagedError:
        assert store.was_pruned(name)


def racer(environment, config, scratch, number, rounds, barrier, told):
    """The versions are one file each, so there is nothing for the gate to judge."""
    os.environ.update(environment)  # the S3 server may be younger than the fork server
    store, rng, releases = Store(config.store), random.Random(number), []

    def release(plan, by_hand):
        with mock.patch("twotower.steps.validate.gate.check_integrity", Store.check):
            outcome = promote(Run(config, plan), name, by_hand, force=True)
        releases.extend([(outcome.release, plan.version, name)] if outcome.release else [])

    try:
        for day in range(rounds):
            name, action = named(f"r{day}-p{number}"), rng.choice("nnhhrrpps")
            if action == "n":
                store.runs.begin(plan_of(name, day))
                plan = seal(store, scratch, name, day=day)
            barrier.wait(120)
            with suppress(InputError):  # nothing to roll back to, or a version that prune took
                if action == "n":
                    release(plan, by_hand=False)
                    store.runs.end(name)
                elif action == "h" and (names := store.names()):
                    with unless_pruned(store, chosen := rng.choice(names)):
                        release(store.manifest(chosen).plan, by_hand=True)
                elif action == "r":
                    entry = rollback(store, name)
                    releases.append((entry.number, entry.live, name))
                elif action == "p":
                    prune(config)
                elif action == "s":
                    resume(store, name)
            assert_live_is_whole(store)
    except BaseException:
        barrier.abort()
        raise
    finally:
        told.put(releases)


def test_no_release_is_lost_and_no_live_version_deleted(location, tmp_path, full, processes):
    rounds = {False: (20, 200), True: (4, 20)}["://" in location][full]
    settings = {"events": {"path": "/events"}, "prune": {"keep": 2, "grace_hours": 0}}
    config = Config(store=location, workdir=str(tmp_path / "work"), **settings)
    barrier, told = processes.Barrier(PROCESSES), processes.Queue()
    racers = [
        processes.Process(
            target=racer, args=(dict(os.environ), config, tmp_path, n, rounds, barrier, told)
        )
        for n in range(PROCESSES)
    ]
    for process in racers:
        process.start()
    claimed = sorted(release for _ in racers for release in told.get(timeout=1200))
    for process in racers:
        process.join()
    assert [process.exitcode for process in racers] == [0] * PROCESSES

    store = Store(location)
    log = store.log.tail(10**6)
    moves = [entry for entry in log if entry.action in ("promote", "rollback")]
    assert claimed == [(entry.number, entry.live, entry.reason) for entry in moves]
    assert all(later.was == earlier.live for earlier, later in pairwise(log))
    doomed = set()
    for entry in log:
        doomed |= set(entry.doomed)
        assert not doomed & {entry.live, *entry.targets}
    assert all(store.fetch(name) for name in (log[-1].live, *log[-1].targets))
    actions = Counter(entry.action for entry in log)
    assert actions["promote"] and actions["rollback"]
    print(f"\n{rounds} rounds in {location}: {dict(actions)}, {len(doomed)} versions deleted")
