"""An export's folder: it appears whole, and its marker says what it holds."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from twotower.errors import InputError, TwoTowerError
from twotower.store.folder import Folder

MARKER = "_SUCCESS"
DRAFT = re.compile(r"_twotower-draft-(\d+)-[0-9a-f]{8}")
ABANDONED_SECONDS = 24 * 3600


class Marker(BaseModel, frozen=True, populate_by_name=True):
    """The content of _SUCCESS."""

    written_at: float = Field(default_factory=time.time, alias="twotower")
    version: str
    request: str | None = None
    """The digest of the [export] table that asked for it. None from `twotower export`."""
    update: int | None = None
    """The last update when it began, if there was one."""
    users: int | None = None
    k: int | None = None
    items: int | None = None
    dim: int | None = None


def read_marker(target: Folder) -> Marker | None:
    """None unless this is a finished export of ours. Other programs' markers are empty."""
    with suppress(ValidationError):
        return Marker.model_validate_json((target / MARKER).read_bytes() or b"")
    return None


@contextmanager
def drafting(target: Folder, marker: Marker) -> Iterator[Folder]:
    """Yield a folder that loaders skip, for its underscore. Its parts then become the target.

    The target must be new or empty, except for [export], which owns the folder and replaces it.
    """
    replaces = marker.request is not None
    if target.exists() and not _is_empty(target) and not replaces:
        raise InputError(f"{target.url} exists already. Delete it, or export to a new folder.")
    beside = Folder(target.url.rpartition("/")[0])
    draft = (beside / f"_twotower-draft-{int(time.time())}-{uuid.uuid4().hex[:8]}").make()
    try:
        yield draft
        with (draft / MARKER).whole_file() as stream:
            stream.write(marker.model_dump_json(by_alias=True, exclude_none=True).encode())
        draft.sync()
        if replaces:
            discard(target)
        _reveal(draft, target)
    finally:
        draft.delete()


def _is_empty(folder: Folder) -> bool:
    if folder.is_local:
        return Path(folder.url).is_dir() and not any(Path(folder.url).iterdir())
    return not folder.files()


def _reveal(draft: Folder, target: Folder) -> None:
    if target.is_local:
        Path(draft.url).rename(target.url)
        return
    # An object store renames one file at a time, so there only the marker says that all have come.
    target.make()
    for name in [*draft.files(), MARKER]:
        target.filesystem.move((draft / name).path, (target / name).path)


def write_part(draft: Folder, number: int, tables: Iterator[pa.Table]) -> None:
    """Whole or not at all, so a task that Spark runs twice only replaces its own part."""
    first, part = next(tables), draft.make() / f"part-{number:012}.parquet"
    with part.whole_file() as stream, pq.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def check_parts(draft: Folder, expected: int) -> None:
    if (found := len(draft.files())) != expected:
        raise TwoTowerError(
            f"{draft.url} holds {found} of {expected} parts.\n"
            "Export to a location that the driver and every executor share."
        )


def discard(target: Folder) -> None:
    """The marker goes first, so that half an export never looks finished."""
    (target / MARKER).delete_file()
    target.delete()


def delete_abandoned_drafts(root: Folder) -> None:
    """Those that killed jobs left."""
    for name in root.folders():
        if (draft := DRAFT.fullmatch(name)) and time.time() - int(draft[1]) > ABANDONED_SECONDS:
            (root / name).delete()
