"""What the gate found about a version. It is stored outside it, as the gate may run again."""

import json

from pydantic import BaseModel

from twotower.version import format1
from twotower.version.list_stats import ListStats
from twotower.version.quality import Quality


class Limits(BaseModel, frozen=True):
    """The values of [gate] that a version was judged by."""

    tolerance: float
    shift: float
    lag_hours: int = 0


class Check(BaseModel, frozen=True):
    name: str
    passed: bool | None
    """None where there was too little to judge by."""
    message: str
    lag_hours: int | None = None
    """Of the check `last day`: the lag that later nights may have, once this version is live."""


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
    may_be_behind: bool = False
    """An earlier version was forced live behind the best baseline, and none has caught up since."""
    lost_ranker: bool = False
    """The version that was live has a ranker, and this one has none."""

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
