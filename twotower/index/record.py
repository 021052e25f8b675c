"""index.json: which towers made an index, how to search it, and what was measured."""

from pathlib import Path

from pydantic import BaseModel, Field

from twotower.errors import DamagedError
from twotower.index.merge import INDEX
from twotower.index.search import SearchBudget
from twotower.store.checksums import checksum
from twotower.version.stats import RecallPoint

RECORD = "index.json"


class IndexRecord(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The contents of index.json."""

    towers: str
    """The checksum of the towers that made the vectors."""
    index: str
    """The checksum of index.faiss."""
    kind: str
    lists: int
    bytes: int
    k: int
    target: float
    recall: float | None
    """At k, on users that tuning did not see. None if the vectors are not numbers."""
    curve: list[RecallPoint]
    budget: SearchBudget = Field(validation_alias="effort", serialization_alias="effort")
    filters: list[str]


def read_record(folder: Path) -> IndexRecord:
    """Refuse an index that other towers made: it would give plausible nonsense and no error."""
    record = IndexRecord.model_validate_json((folder / RECORD).read_bytes())
    for name, expected in (("towers", record.towers), (INDEX, record.index)):
        if (found := checksum(folder / name)) != expected:
            raise DamagedError(
                f"{folder}: the index and the towers do not belong together: {RECORD} expects "
                f"{name} with checksum {expected}, but found {found}.\n"
                "Roll back, or build the version again."
            )
    return record
