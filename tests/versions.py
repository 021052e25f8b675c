"""Versions for tests of releasing, made without building."""

import uuid
from datetime import UTC, datetime, timedelta

from twotower.config import Settings
from twotower.release.actions import promotion
from twotower.release.decision import Mode
from twotower.steps.plan.spec import spec_of
from twotower.times import now
from twotower.version.plan import CatalogState, Inputs, Night, Plan
from twotower.version.stats import Stats

SETTINGS = Settings(events={"path": "/events"})


def named(suffix):
    """A name that a store lists, and so may prune."""
    return f"20240101T000000Z-{suffix}"


def midnight(day):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day)


def plan_of(name, day=1, **changes):
    fields = {
        "night": Night(midnight(day), now()),
        "catalog": CatalogState(fingerprint="the same", read_at=now()),
        "spec": spec_of(SETTINGS, {}),
        "inputs": Inputs(),
        "settings": SETTINGS.model_dump(mode="json"),
        "fresh_as_of": midnight(day),
    }
    return Plan(version=name, **fields | changes)


def stats_of(**events):
    nothing = {"on_listed_items": 1, "left_out": {}}
    events = {"count": 1, "first_time": 0, "last_time": 0} | nothing | events
    index = {"kind": "exact", "lists": 1, "bytes": 0, "k": 1, "target": 1, "recall": 1, "curve": []}
    return Stats(
        prepare={"catalog": {"rows": 1, "items": 1}, "events": events, "users": 1},
        embed={"rows": 1, "dim": 8, "towers": ""},
        index=index,
    )


def seal(store, scratch, name, **changes):
    """A version of one small file."""
    file = scratch / uuid.uuid4().hex
    file.write_text(name)
    plan = plan_of(name, **changes)
    store.publish(plan, {"labels/file.json": file}, stats_of(), {})
    return plan


def make_live(store, plan, mode=Mode.AUTOMATIC):
    """Past the gate and the release decision."""
    entry = promotion(store.log.head(), plan, "test", mode, False)
    assert store.log.append(entry)
    return entry


def release(store, name):
    """Past every rule and check."""
    assert store.log.append(store.log.head().successor("promote", "a test", live=name))


def copy_version(source, target, name, files=None, **changes):
    """The source's live version under a new name. `files` replaces some of its files."""
    folder, manifest = source.fetch(source.log.live())
    plan = manifest.plan.model_copy(update={"version": name, **changes})
    paths = {file: folder / file for file in manifest.files} | (files or {})
    target.publish(plan, paths, manifest.stats, manifest.seconds)
    return plan
