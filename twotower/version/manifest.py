"""manifest.json, which seals a version. It is written last, and once."""

import json
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from twotower.errors import TooNewError
from twotower.store.checksums import digest, listing_checksum
from twotower.times import now
from twotower.version import format1
from twotower.version.plan import Plan
from twotower.version.stats import Stats

STORE_FORMAT = 2


class FileEntry(NamedTuple):
    size: int
    checksum: str


class Manifest(BaseModel, frozen=True):
    format: int = STORE_FORMAT
    """The format in which the version's files lie in the store."""
    plan: Plan
    sealed_at: datetime = Field(default_factory=now)
    files: dict[str, FileEntry]
    """By the file's path in the version's folder."""
    stats: Stats
    seconds: dict[str, float]
    """How long each step took."""

    def checksum_of(self, name: str) -> str:
        """What `checksums.checksum` gives for this file or folder, without reading it."""
        if name in self.files:
            return self.files[name].checksum
        inside = (path for path in self.files if path.startswith(f"{name}/"))
        return listing_checksum({p.partition("/")[2]: self.files[p].checksum for p in inside})

    def to_bytes(self) -> bytes:
        body = json.loads(self.model_dump_json())
        return json.dumps(body | {"checksum": digest(body)}, indent=1).encode()


def parse_manifest(content: bytes, location: str) -> Manifest | None:
    """The manifest of any format up to ours, or None if it is damaged."""
    try:
        body = json.loads(content)
        if body["format"] > STORE_FORMAT:
            raise TooNewError(
                f"{location} has format {body['format']}, and this twotower reads "
                f"formats up to {STORE_FORMAT}. Upgrade twotower."
            )
        if body.pop("checksum") != digest(body):
            return None
        return Manifest.model_validate(format1.manifest(body) if body["format"] == 1 else body)
    except (ValueError, KeyError, TypeError):
        return None
