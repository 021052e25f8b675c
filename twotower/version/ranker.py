"""ranker/ranker.json: the trees, and all that their features were computed with."""

import json
from pathlib import Path

from pydantic import BaseModel

from twotower.version import files, format1

FILE = f"{files.RANKER}/ranker.json"


class FeatureWindows(BaseModel, frozen=True):
    """How far back the ranker's features look."""

    recent_events: int
    """How many of a history's last events a candidate is compared with."""
    seed_items: int
    """How many of them are used to find similar users, the neighbours."""
    users_per_seed: int
    neighbours: int
    events_per_neighbour: int
    log_shares: list[float]
    """Popularity is counted over each of these shares of the log, taken from its end."""


class RankerRecord(BaseModel, frozen=True):
    features: list[str]
    trees: str
    """In LightGBM's text format."""
    retrieval_weight: float
    """The ranker's score is the trees' output plus this much of the retrieval score."""
    windows: FeatureWindows


def write_ranker(version: Path, record: RankerRecord) -> None:
    (version / files.RANKER).mkdir()
    (version / FILE).write_text(record.model_dump_json(), encoding="utf-8")


def read_ranker(version: Path) -> RankerRecord | None:
    if not (version / FILE).exists():
        return None
    stored = json.loads((version / FILE).read_bytes())
    return RankerRecord.model_validate(format1.RANKER_CONSTANTS | stored)
