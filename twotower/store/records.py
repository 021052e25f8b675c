"""The JSON records of a store."""

import re
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from twotower.config import Settings
from twotower.config.operations import Gate
from twotower.tables.files import InputFile
from twotower.times import now

FORMAT = 1
Facts = dict[str, Any]
# A store's folder may hold other people's files too. Only names like these are ours to delete.
VERSION_ID = re.compile(r"\d{8}T\d{6}Z-[\w-]+")


class Plan(BaseModel, frozen=True):
    """All that a run froze before it started."""

    version: str
    kind: Literal["nightly", "reembed"]
    as_of: datetime
    catalog_time: datetime
    planned_at: datetime
    settings: Settings
    inputs: dict[str, list[InputFile]]
    """The files of "events", "catalog" and "users"."""
    parent: str | None = None
    """Whose towers a re-embed reuses, or a warm start continues from."""
    previous: str | None = None
    """The version that remembers the items which have since left the catalogue."""
    night_at: datetime
    """When the night that trained these towers was planned."""
    fresh_as_of: datetime
    """The as-of at which these towers' line last trained from nothing."""
    catches_up: bool = False
    """A re-embed of towers that are not live yet, because a newer catalogue overtook them."""
    encoders: dict[str, str] = {}
    """The pinned revision of each pretrained encoder."""

    @property
    def night(self) -> tuple[datetime, datetime]:
        """Orders towers: by as-of, and a corrected export after the one that it corrects."""
        return self.as_of, self.night_at

    @property
    def input_bytes(self) -> int:
        return sum(file.size for files in self.inputs.values() for file in files)

    @property
    def reads_snapshot(self) -> bool:
        return bool(self.settings.catalog and self.settings.catalog.is_dated)

    def has_older_catalog_than(self, other: "Plan") -> bool:
        if self.inputs.get("catalog") == other.inputs.get("catalog"):
            return False
        if self.reads_snapshot != other.reads_snapshot:  # a date and a clock's time do not compare
            return self.planned_at < other.planned_at
        return (self.catalog_time, self.planned_at) < (other.catalog_time, other.planned_at)


class Seal(BaseModel, frozen=True):
    """Says that a step finished, and which attempt's folder holds its output."""

    folder: str
    seconds: float
    facts: Facts


class Manifest(BaseModel, frozen=True):
    """Seals a version: written last, and once."""

    format: int = FORMAT
    plan: Plan
    sealed_at: datetime = Field(default_factory=now)
    files: dict[str, tuple[int, str]]
    """The size and checksum of every file, by its path in the version's folder."""
    facts: dict[str, Facts]
    """What each step reported, by step."""
    seconds: dict[str, float]


class Check(BaseModel, frozen=True):
    """One question of the gate. `passed` is None where it could not be judged."""

    name: str
    passed: bool | None
    message: str


class Quality(BaseModel, frozen=True):
    """Recall@k on the gate's held-out events."""

    as_of: datetime
    users: int
    k: int
    recall: float
    bestsellers: float
    live: float | None = None
    noise: float
    """The standard error of the lead over the bestsellers."""


class Verdict(BaseModel, frozen=True):
    """What the gate found. It lies beside the version, and is redone when the live one changes."""

    version: str
    against: str | None
    gate: Gate
    checks: list[Check]
    quality: Quality | None = None
    earlier: list[Quality] = []
    """The quality of the nights that were live before, oldest first."""
    facts: Facts = {}
    """What the report shows beyond the checks."""

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.passed is False]
