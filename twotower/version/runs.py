"""The records of builds under way. They lie in the store, where writes can be create-only."""

import json
import re
from datetime import timedelta

from pydantic import BaseModel, JsonValue

from twotower.store.objects import Objects
from twotower.times import now
from twotower.version import format1
from twotower.version.plan import Plan

# A store's folder may hold other people's files too. Only names like these are ours to delete.
VERSION_ID = re.compile(r"\d{8}T\d{6}Z-[\w-]+")
# A build that has not started a step for this long counts as abandoned.
ABANDONED = timedelta(days=2)


class Seal(BaseModel, frozen=True):
    """Says that a step finished, and which attempt's folder holds its output."""

    folder: str
    seconds: float
    stats: dict[str, JsonValue]
    """The step's record of `version.stats`. `Run.stats` gives it back with its type."""


class Runs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def begin(self, plan: Plan) -> Plan:
        """Record a plan. If the same build was planned before, that plan stands."""
        self.mark_active(plan.version)
        self._objects.create(f"runs/{plan.version}/plan.json", plan.model_dump_json().encode())
        return self.plan(plan.version) or plan

    def plan(self, version: str) -> Plan | None:
        if not (content := self._objects.get(f"runs/{version}/plan.json")):
            return None
        body = json.loads(content)
        return Plan.model_validate(body if "spec" in body else format1.plan(body))

    def mark_active(self, version: str) -> None:
        """Keep prune away from this build, and from the versions that it reads."""
        self._objects.put(f"active/{version}", b"")

    def end(self, version: str) -> None:
        self._objects.delete(f"active/{version}")

    def names(self) -> list[str]:
        found = {*self._objects.folders("runs"), *self._objects.listing("active")}
        return list(filter(VERSION_ID.fullmatch, found))

    def under_way(self) -> set[str]:
        marks = self._objects.listing("active")
        return {name for name, mark in marks.items() if now() - mark.modified < ABANDONED}

    def seal(self, version: str, step: str, seal: Seal) -> bool:
        """Return whether this attempt was the first to finish."""
        key = f"runs/{version}/seals/{step}.json"
        return self._objects.create(key, seal.model_dump_json().encode())

    def seals(self, version: str) -> dict[str, Seal]:
        folder = f"runs/{version}/seals"
        return {
            name.removesuffix(".json"): Seal.model_validate_json(content)
            for name in sorted(self._objects.listing(folder))
            if (content := self._objects.get(f"{folder}/{name}"))
        }

    def delete(self, version: str) -> None:
        self._objects.delete_folder(f"runs/{version}")
        self.end(version)
