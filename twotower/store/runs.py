"""The records of builds under way. They lie in the store, where writes can be create-only."""

from datetime import timedelta

from twotower.store.objects import Objects
from twotower.store.records import VERSION_ID, Plan, Seal
from twotower.times import now

# A build that has not started a step for this long is taken for abandoned.
ABANDONED = timedelta(days=2)


class Runs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def begin(self, plan: Plan) -> Plan:
        """Record a plan. If the same build was planned before, that plan stands."""
        self.touch(plan.version)
        self._objects.create(f"runs/{plan.version}/plan.json", plan.model_dump_json().encode())
        return self.plan(plan.version) or plan

    def plan(self, version: str) -> Plan | None:
        content = self._objects.get(f"runs/{version}/plan.json")
        return Plan.model_validate_json(content) if content else None

    def touch(self, version: str) -> None:
        """The mark lies outside the build's folder, so prune never finds the folder without it."""
        self._objects.put(f"active/{version}", b"")

    def end(self, version: str) -> None:
        self._objects.delete(f"active/{version}")

    def names(self) -> list[str]:
        found = {*self._objects.folders("runs"), *self._objects.listing("active")}
        return list(filter(VERSION_ID.fullmatch, found))

    def under_way(self) -> set[str]:
        marks = self._objects.listing("active")
        return {name for name, (_, touched) in marks.items() if now() - touched < ABANDONED}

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
