"""The JSON records of a store."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from twotower.config import Settings

FORMAT = 1
Facts = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


class InputFile(BaseModel, frozen=True):
    """One input file as the plan saw it. The stamp is its modification time."""

    path: str
    size: int
    stamp: str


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
    fresh_as_of: datetime
    """The as-of at which these towers' line last trained from nothing."""
    catches_up: bool = False
    """A re-embed of towers that are not live yet, because a newer catalogue overtook them."""
    encoders: dict[str, str] = {}
    """The pinned revision of each pretrained encoder."""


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
    files: dict[str, str]
    """The checksum of every file, by its path in the version's folder."""
    facts: dict[str, Facts]
    """What each step reported, by step."""
    seconds: dict[str, float]
