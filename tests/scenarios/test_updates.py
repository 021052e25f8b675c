"""Updates that are killed, and that race each other and every kind of release, under readers.

A writer's update number n does four things, so that one answer shows whether it is whole: it puts
one stored item on sale and adds one, and takes those of number n - 1 off again.
"""

import os
import random
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pandas as pd
import pytest

from tests.project import DAYS, day, make_items
from tests.servers import wait_for
from tests.versions import copy_version, named, release
from twotower import Retriever
from twotower.config import load_config
from twotower.pipeline import Pipeline
from twotower.release.actions import resume, rollback
from twotower.release.decision import Mode
from twotower.run import Run
from twotower.steps.plan import plan_night, plan_reembed
from twotower.steps.prune import prune
from twotower.steps.update import update
from twotower.times import parse_as_of
from twotower.version.store import Store

WRITERS = 3
ITEMS = make_items().set_index("item_id")
ALWAYS, SOLD_OUT = set(ITEMS.index[ITEMS.in_stock]), ITEMS.index[~ITEMS.in_stock]
ON_SALE = {"k": 9999, "where": {"in_stock": True}}


@pytest.fixture
def project(project, location):
    """With its store at that location, and an update that has read the rest of its log."""
    original, store = project.store, Store(location)
    release(store, copy_version(original, store, original.live()).version)
    config = project.file.read_text().replace('"store"', f'"{location}"')
    project.file.write_text(config.replace("events.parquet", "events*.parquet"))
    project.append("[prune]\nkeep = 1\ngrace_hours = 0\n")
    assert update(project.config).outcome == "updated"
    return project


def on_sale(writer, n):
    """The items that a writer has on sale after its nth update."""
    return [SOLD_OUT[n % 16 * WRITERS + writer], f"new-{writer}-{n}"] if n else []


def deliver(folder, writer, n):
    """The nth file of changes, and one event."""
    stored, new = on_sale(writer, n)
    lines = ["item_id,in_stock,listed,title", f"{stored},true,,", f"{new},true,,a thing"]
    if n > 1:
        lines += "{},false,,\n{},,false,".format(*on_sale(writer, n - 1)).split()
    (file := folder / f"change-{writer}.csv").write_text("\n".join(lines))
    time = pd.Timestamp(day(DAYS), tz="UTC") + pd.Timedelta(seconds=n)
    event = pd.DataFrame({"user_id": [f"w{writer}"], "item_id": "00001", "timestamp": time})
    event.to_parquet(hidden := folder / f".events-{writer}")
    hidden.rename(folder / f"events-{writer}-{n}.parquet")
    return str(file)


def events_of(version, writer):
    history = version.history_of(f"w{writer}")
    return len(history.rows) if history else 0


def victim(environment, config, file, fatal, length):
    """Die at the point `fatal`, or say how many there are.

    A point is a call or a return in the code of the store. All before `append` only read, so they
    are counted apart, and a negative `fatal` is one of them.
    """
    os.environ.update(environment)  # the S3 server may be younger than the fork server
    reads = writes = 0

    def count_point(frame, *_):
        nonlocal reads, writes
        name = frame.f_code.co_filename
        if writes or (frame.f_code.co_name == "append" and name.endswith("updates.py")):
            # A listing grows with the log, and would push the write beyond the measured length.
            is_listing = "listing" in frame.f_code.co_qualname
            writes += not writes or ("/twotower/store/" in name and not is_listing)
        else:
            reads += "/twotower/store/" in name
        if 0 < fatal <= writes or 0 < -fatal <= reads:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count_point)
    update(config, file)
    sys.setprofile(None)
    length[:] = reads, writes
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_update_is_served_whole_or_not_at_all(project, full, processes):
    rng, config, sides = random.Random(0), project.config, Counter()
    length, kills = processes.Array("i", 2), 100 if full else 6

    def served():
        with Retriever(config.store) as retriever:
            items = set(retriever.recommend(**ON_SALE).item_ids) - ALWAYS
            return items, events_of(retriever.current, 0)

    def points():
        yield from (0, 0)  # these measure the length; only the second has parts to delete
        reads, writes = length
        yield from (-rng.randrange(1, reads) for _ in range(kills // 5))
        yield from (1 + int(writes * (n + rng.random()) / kills) for n in range(kills))

    for n, fatal in enumerate(points(), 1):
        file = deliver(project.folder, 0, n)
        arguments = (dict(os.environ), config, file, fatal, length)
        (child := processes.Process(target=victim, args=arguments)).start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        before, after = (({*on_sale(0, each)}, each) for each in (n - 1, n))
        found = served()
        assert found in (before, after)
        sides[found == after] += bool(fatal)
        assert update(config, file).outcome == ("unchanged" if found == after else "updated")
        assert served() == after
    assert sides[True] and sides[False]

    prune(config)
    store = project.store
    left = store.objects.listing("updates")
    if store.objects.root:  # with half-written files
        left = [file.name for file in (store.objects.root / "updates").iterdir()]
    assert set(left) == {part.name for part in store.updates.head().parts}
    print(f"\n{sides[False]} kills before the write and {sides[True]} after, in {config.store}")


def writer(environment, file, number, turn, stop, told):
    """In each turn, all writers start one update at the same moment."""
    os.environ.update(environment)
    config, outcomes = load_config(file), []
    try:
        for n in count(1):
            change = deliver(file.parent, number, n)
            turn.wait(600)
            if stop.is_set():
                break
            outcomes.append(update(config, change))
            turn.wait(600)
    except BaseException:
        turn.abort()
        raise
    finally:
        told.put((number, outcomes))


def test_racing_updates_count_once_and_no_answer_mixes_two(project, full, processes):
    config, store, rng, pipeline = project.config, project.store, random.Random(0), Pipeline()
    turn, stop, told = processes.Barrier(WRITERS + 1), processes.Event(), processes.Queue()
    shared, done, copies = (dict(os.environ), project.file), threading.Event(), count()
    writers = [
        processes.Process(target=writer, args=(*shared, n, turn, stop, told))
        for n in range(WRITERS)
    ]

    def promote(plan):
        outcome = pipeline.release(Run(config, plan), "a drill", Mode.BY_HAND, force=True)
        assert outcome.outcome == "promoted"
        store.runs.end(plan.version)

    def promote_a_copy():
        promote(copy_version(store, store, named(f"copy-{next(copies)}")))

    def roll_back():
        rollback(store, "a drill")
        resume(store, "a drill")

    def race(*actions):
        turn.wait(600)
        done.wait(rng.random() / 4)
        results = [action() for action in actions]
        turn.wait(600)
        return results[0]

    def ask():
        answers = set()
        while not done.wait(0.02):
            result = retriever.recommend(**ON_SALE)
            answers.add((result.update, result.version, frozenset(result.item_ids)))
        return answers

    for process in writers:
        process.start()
    with Retriever(config.store, poll_seconds=0.02) as retriever, ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            for night in range(3 if full else 1):
                race(promote_a_copy)
                if full or store.objects.root:
                    plan = race(lambda n=night: plan_night(config, parse_as_of(day(DAYS - 4 + n))))
                    race(lambda plan=plan: pipeline.build(Run(config, plan)))
                    race(lambda plan=plan: promote(plan), lambda: prune(config))
                for _ in range(8 if full else 1):
                    race(roll_back, lambda: prune(config))
                    race(promote_a_copy, promote_a_copy, lambda: prune(config))
            stop.set()
            turn.wait(600)
            last = store.updates.head().number, store.live()
            wait_for(lambda: (retriever.current.update.number, retriever.version) == last)
        finally:
            done.set()
            stop.set()
            for process in writers:
                process.join(30)
                process.kill()
        assert [process.exitcode for process in writers] == [0] * WRITERS
        made = dict(told.get(timeout=60) for _ in writers)
        outcomes = [outcome for each in made.values() for outcome in each]
        assert {outcome.outcome for outcome in outcomes} == {"updated"}
        assert len({outcome.update for outcome in outcomes}) == len(outcomes)
        # Whichever writer comes first takes the events of all three.
        assert sum(outcome.events for outcome in outcomes) == len(outcomes)
        assert [events_of(retriever.current, n) for n in made] == list(map(len, made.values()))
        result = retriever.recommend(**ON_SALE)

    answers = {(result.update, result.version, frozenset(result.item_ids))}
    answers = answers.union(*(asker.result() for asker in askers))
    for number, version, items in answers:
        counts = {n: sum(outcome.update <= number for outcome in made[n]) for n in made}
        assert items == ALWAYS.union(*(on_sale(*pair) for pair in counts.items())), (
            number,
            version,
        )
    assert len(answers) > len(made[0])
    print(f"\n{len(outcomes)} updates in {config.store}; readers saw {len(answers)} states")


def test_an_update_between_a_builds_plan_and_its_release_stays_in_force(project, full):
    if not (full or project.store.objects.root):
        pytest.skip("runs with --full")
    config, pipeline = project.config, Pipeline()
    update(config, deliver(project.folder, 0, 1))
    run = Run(config, plan_reembed(config))
    for n, through in enumerate(["prepare", "publish"], 2):
        update(config, deliver(project.folder, 0, n))
        pipeline.build(run, through)
    update(config, deliver(project.folder, 0, 4))
    assert pipeline.deploy(run, "a drill", Mode.AUTOMATIC).outcome == "promoted"
    with Retriever(config.store) as retriever:
        assert retriever.version == run.plan.version
        assert set(retriever.recommend(**ON_SALE).item_ids) == ALWAYS | {*on_sale(0, 4)}
        assert events_of(retriever.current, 0) == 4
