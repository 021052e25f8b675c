"""Nights, re-embeds, updates, rollbacks and prunes in random orders, against a plain model.

The model keeps every change and event for ever, and works each answer out anew by the rules of
docs/updates.md. Its clock counts the actions.
"""

import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import pandas as pd
import pytest

from tests.updates.conftest import NIGHT, shop_items
from twotower import Retriever
from twotower.pipeline import Pipeline
from twotower.release.actions import resume, rollback
from twotower.release.decision import Mode
from twotower.run import Run
from twotower.steps.plan import plan_night, plan_reembed
from twotower.steps.prune import prune
from twotower.steps.update import undo, update

ITEMS = shop_items().set_index("item_id")
FILES = {"items-a.parquet": ITEMS.index[:120], "items-b.parquet": ITEMS.index[120:]}
STORED, NEW = ["00110", "00111", "00112", "00230", "00231", "00232"], ["new0", "new1", "new2"]
USERS, BOUGHT = ["u1", "stranger0", "stranger1"], [f"{n:05}" for n in range(200, 220)]


@dataclass
class Change:
    item: str
    column: str
    value: bool
    made: int
    update: int
    applied: int
    undone: float = float("inf")


@dataclass
class Build:
    planned: int
    files: dict
    """Each of the catalogue's files: when it was written, and its items' stock."""
    events: set


@dataclass
class Model:
    files: dict
    changes: list = field(default_factory=list)
    delivered: set = field(default_factory=set)
    updated: dict = field(default_factory=dict)
    """The events that updates brought, each with its update."""

    def cell(self, build, item, column):
        """`column` is in_stock or listed."""
        written, value = max(written for written, _ in build.files.values()), None
        for file_written, stock in build.files.values():
            if item in stock:
                written, value = file_written, column == "listed" or stock[item]
        last = None
        for change in self.changes:
            is_built_in = change.applied < build.planned < change.undone
            stands = is_built_in or change.undone == float("inf")
            if (change.item, change.column) == (item, column) and stands:
                last = change
        return (
            last.value if last and (last.applied > build.planned or last.made > written) else value
        )

    def was_withdrawn(self, item):
        return any((c.item, c.column, c.value) == (item, "listed", False) for c in self.changes)


class World:
    """Does each action to both the real project and the model."""

    def __init__(self, shop, retriever, rng):
        self.shop, self.retriever, self.rng, self.clock = shop, retriever, rng, count(1)
        self.model = Model({"items.parquet": (0, ITEMS.in_stock.to_dict())})
        self.builds = {shop.live: Build(0, self.model.files, set())}
        self.histories = {user: self.history(user) for user in USERS}
        self.hours, self.undoable, self.event_files = 0, [], {}
        shop.file.write_text(shop.file.read_text().replace("items.parquet", "items*.parquet"))
        (shop.folder / "changes").mkdir()

    @property
    def live(self):
        return self.builds[self.shop.live]

    def stamped(self, name):
        """A file system's own clock is too coarse to order two files."""
        os.utime(self.shop.folder / name, ns=(time.time_ns(),) * 2)
        return next(self.clock)

    def rewrite(self):
        """One of the catalogue's files, or both, with other stock and without some items."""
        is_split = "items.parquet" not in self.model.files
        (self.shop.folder / "items.parquet").unlink(missing_ok=True)
        files = dict(self.model.files) if is_split else {}
        for name in self.rng.sample(list(FILES), self.rng.choice([1, 2]) if is_split else 2):
            items = ITEMS.loc[FILES[name]].copy()
            for item in sorted(set(STORED) & set(items.index)):
                items.loc[item, "in_stock"] = self.rng.random() < 0.5
                items = items.drop(item) if self.rng.random() < 0.25 else items
            self.shop.write(name, items.reset_index())
            files[name] = self.stamped(name), items.in_stock.to_dict()
        self.model.files = files

    def change(self):
        rng, lines, cells = self.rng, ["item_id,in_stock,listed,title"], []
        for item in rng.sample(STORED + NEW, 3):
            stock, listed = (rng.choice([True, False, "", ""][:n]) for n in (3, 4))
            may_be_added = not self.model.cell(self.live, item, "listed")
            title = "a thing" * (may_be_added and not self.model.was_withdrawn(item))
            title = title if listed == "" and rng.random() < 0.5 else ""
            lines.append(f"{item},{stock},{listed},{title}")
            cells += [(item, "in_stock", stock), (item, "listed", True if title else listed)]
        is_feed = rng.random() < 0.5
        name = f"changes/{next(self.clock)}.csv" if is_feed else "change.csv"
        (self.shop.folder / name).write_text("\n".join(lines))
        made = self.stamped(name)
        if is_feed and rng.random() < 0.2:  # the catalogue overtakes the file before it is read
            self.rewrite()
        done, applied = self.update(None if is_feed else str(self.shop.folder / name))
        for item, column, value in cells:
            if value != "" and done.items:
                self.model.changes.append(Change(item, column, value, made, done.update, applied))
            elif value != "" and not self.has_undone():
                assert self.model.cell(self.live, item, column) == value

    def has_undone(self):
        return any(change.undone < float("inf") for change in self.model.changes)

    def deliver(self):
        """Events from before the live as-of, after the next one, and one that came before."""
        rng, events = self.rng, set()
        for _ in range(3):
            seconds = rng.randrange((self.hours - 2) * 3600, (self.hours + 2) * 3600)
            events.add((rng.choice(USERS), rng.choice(BOUGHT), seconds))
        events |= {*rng.sample(sorted(self.model.delivered), bool(self.model.delivered))}
        self.model.delivered |= events
        self.write_events(f"events/{next(self.clock)}.parquet", events)

    def write_events(self, name, events):
        self.event_files[name] = events
        table = pd.DataFrame(sorted(events), columns=["user_id", "item_id", "timestamp"])
        times = pd.Timestamp(NIGHT, tz="UTC") + pd.to_timedelta(table.timestamp, "s")
        self.shop.write(name, table.assign(timestamp=times))

    def update(self, file=None):
        new = self.model.delivered - self.live.events - self.model.updated.keys()
        done = update(self.shop.config, file)
        assert done.outcome in ("updated", "unchanged") and done.events == len(new)
        self.model.updated |= dict.fromkeys(new, done.update)
        self.undoable = [*self.undoable, *[done.update] * (done.outcome == "updated")][-12:]
        return done, next(self.clock)

    def undo(self):
        """Its events are also taken out of the input, or the next night would read them."""
        if not self.undoable:
            return
        number = self.undoable.pop(self.rng.choice([-1, self.rng.randrange(len(self.undoable))]))
        while any(each.number == number for each in self.shop.store.updates.head().applied):
            assert undo(self.shop.config, number).outcome == "undone"  # changes, and then events
        for change in self.model.changes:
            change.undone = next(self.clock) if change.update == number else change.undone
        wrong = {event for event, by in self.model.updated.items() if by == number}
        self.model.updated = {e: by for e, by in self.model.updated.items() if e not in wrong}
        self.model.delivered -= wrong
        for name, events in list(self.event_files.items()):
            if events - wrong and events & wrong:
                self.write_events(name, events - wrong)
            elif events & wrong:
                (self.shop.folder / name).unlink()
                del self.event_files[name]

    def night(self):
        self.hours += 1
        as_of = pd.Timestamp(NIGHT, tz="UTC") + pd.Timedelta(hours=self.hours)
        read = {event for event in self.model.delivered if event[2] < self.hours * 3600}
        self.deploy(plan_night(self.shop.config, as_of.to_pydatetime()), read)

    def reembed(self):
        self.deploy(plan_reembed(self.shop.config), self.live.events)

    def deploy(self, plan, events):
        """A build that was made before, from the same input, is not made again."""
        self.builds.setdefault(plan.version, Build(next(self.clock), self.model.files, events))
        run, pipeline = Run(self.shop.config, plan), Pipeline()
        pipeline.build(run, through="prepare")
        for action in self.rng.choices([self.change, self.deliver, self.update, self.prune], k=2):
            action()
        pipeline.build(run)
        pipeline.release(run, "a test", Mode.BY_HAND, force=True)
        prune(self.shop.config, after=plan.version)
        assert self.shop.live == plan.version

    def rollback(self):
        if self.shop.store.log.head().targets:
            rollback(self.shop.store, "a test")
            resume(self.shop.store, "a test")

    def prune(self):
        config = self.shop.config
        at_once = config.prune.model_copy(update={"keep": self.rng.randrange(3), "grace_hours": 0})
        prune(config.model_copy(update={"prune": at_once}))

    def history(self, user):
        version = self.retriever.current
        found = version.history_of(user)
        return Counter(version.items.names(found.rows) if found else [])

    def check(self):
        self.retriever.refresh()
        live, everything = self.live, [*ITEMS.index, *NEW]
        listed = {item for item in everything if self.model.cell(live, item, "listed")}
        for value in (True, False):
            expected = {item for item in listed if self.model.cell(live, item, "in_stock") == value}
            assert {
                *self.retriever.recommend(k=999, where={"in_stock": value}).item_ids
            } == expected
        for user in USERS:
            events = live.events | self.model.updated.keys()
            seen = self.histories[user] + Counter(item for who, item, _ in events if who == user)
            assert self.history(user) == seen
            assert {*self.retriever.recommend(user_id=user, k=999).item_ids} == listed - {*seen}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_in_stock_and_seen_follows_the_model(shop, seed, full):
    if seed and not full:
        pytest.skip("runs with --full")
    # Between two builds, so that each kind of action meets each version.
    cheap = ["change"] * 5 + ["deliver"] * 2 + ["update", "undo", "rewrite", "rollback", "prune"]
    rng = random.Random(seed)
    builds = rng.sample(["night", "reembed", "reembed"] * 2, 6)[: 6 if full else 2]
    with Retriever(shop.config.store, poll_seconds=3600) as retriever:
        world = World(shop, retriever, rng)
        for build in [*builds, "update"]:
            for action in [*rng.sample(cheap, len(cheap)), build]:
                print(action, end=" ")
                getattr(world, action)()
                world.check()
