"""What the gate found about a version. It is stored outside it, as the gate may run again."""

import json
from datetime import datetime

from pydantic import BaseModel

from twotower.version import format1


class Limits(BaseModel, frozen=True):
    """The values of [gate] that a version was judged by."""

    tolerance: float
    shift: float


class Check(BaseModel, frozen=True):
    name: str
    passed: bool | None
    """None where there was too little to judge by."""
    message: str


class Quality(BaseModel, frozen=True):
    """Recall@k on the gate's held-out events: the version's, and that of what it is compared to."""

    as_of: datetime
    users: int
    k: int
    recall: float
    bestsellers: float
    live: float | None = None
    noise: float
    """The standard error of the difference between `recall` and `bestsellers`."""


class PopularityBand(BaseModel, frozen=True):
    """Items of about the same popularity, such as the top 1%."""

    name: str
    items: int
    targets: int
    """How many held-out events are on these items."""
    recall: float | None
    """The share of those events whose item was recommended."""
    events: float
    """These items' share of all held-out events."""
    shown: float
    """Their share of the users' top tens."""


class ExampleUser(BaseModel, frozen=True):
    """Items by their titles. It has no user id."""

    history: list[str]
    recommended: list[str]
    next: list[str]


class ListStats(BaseModel, frozen=True):
    """What the held-out users' lists look like, for the report."""

    k: int
    users: int
    bands: list[PopularityBand]
    covered: int
    """How many distinct items the lists hold."""
    changed: float | None = None
    """The share of a top ten that is not in the live version's."""
    examples: list[ExampleUser]


class Verdict(BaseModel, frozen=True):
    version: str
    against: str | None
    """The version that was live when this one was judged."""
    limits: Limits
    checks: list[Check]
    quality: Quality | None = None
    earlier: list[Quality] = []
    """The quality of the nights that were live before, oldest first."""
    lists: ListStats | None = None

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.passed is False]


def parse_verdict(content: bytes) -> Verdict | None:
    """None if it is damaged."""
    try:
        body = json.loads(content)
        return Verdict.model_validate(body if "limits" in body else format1.verdict(body))
    except (ValueError, KeyError, TypeError):
        return None
