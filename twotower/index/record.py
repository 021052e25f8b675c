"""index.json: which towers made an index, how to search it, and what was measured."""

from pathlib import Path

from pydantic import Field

from twotower.index.search import SearchBudget
from twotower.version.files import INDEX_RECORD
from twotower.version.stats import IndexStats


class IndexRecord(IndexStats, frozen=True, validate_by_name=True, serialize_by_alias=True):
    towers: str
    """The checksum of the towers that made the vectors."""
    index: str
    """The checksum of index.faiss."""
    budget: SearchBudget = Field(validation_alias="effort", serialization_alias="effort")
    filters: list[str]
    """The filterable columns, in the order of their folders in `filters/`."""


def write_record(version: Path, record: IndexRecord) -> None:
    (version / INDEX_RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")


def read_record(version: Path) -> IndexRecord:
    return IndexRecord.model_validate_json((version / INDEX_RECORD).read_bytes())
