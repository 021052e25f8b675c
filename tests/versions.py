"""Versions for tests of releasing, made without building."""

import uuid
from datetime import UTC, datetime, timedelta

from twotower.config import Settings
from twotower.version.plan import Plan
from twotower.version.runs import Seal
from twotower.release.actions import promotion
from twotower.times import now


def named(suffix):
    """A name that a store lists, and so may prune."""
    return f"20240101T000000Z-{suffix}"


def plan_of(name, day=1, **changes):
    as_of = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day)
    times = dict.fromkeys(("catalog_time", "planned_at", "night_at"), now())
    fields = {"kind": "nightly", "as_of": as_of, "fresh_as_of": as_of, "inputs": {}}
    settings = Settings(events={"path": "/events"})
    return Plan(version=name, settings=settings, **(fields | times | changes))


def seal(store, scratch, name, **changes):
    """A version of one small file."""
    file = scratch / uuid.uuid4().hex
    file.write_text(name)
    plan = plan_of(name, **changes)
    store.publish(plan, {"part/file.json": file}, {})
    return plan


def make_live(store, plan, by_hand=False):
    return store.log.append(lambda head: promotion(head, plan, "test", by_hand, False))


def release(store, name):
    """Past every rule and check."""
    store.log.append(lambda head: head.then("promote", "a test", live=name))


def copy_version(source, target, name, files=None, **changes):
    """The source's live version under a new name. `files` replaces some of its files."""
    folder, manifest = source.fetch(source.log.live())
    plan = manifest.plan.model_copy(update={"version": name, **changes})
    seals = {step: Seal(folder="", seconds=0, facts=f) for step, f in manifest.facts.items()}
    target.publish(plan, {file: folder / file for file in manifest.files} | (files or {}), seals)
    return plan
