"""An export's folder: it appears whole, says what it holds, and goes when newer ones have come."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from twotower.errors import InputError, TwoTowerError
from twotower.store.folder import Folder
from twotower.store.records import Facts

MARKER = "_SUCCESS"
DRAFT = re.compile(r"_twotower-draft-(\d+)-[0-9a-f]{8}")
ABANDONED_SECONDS = 24 * 3600


def marker(target: Folder) -> Facts | None:
    """What a finished export says of itself. Other programs' markers are empty."""
    if not (target / MARKER).exists():
        return None
    with target.filesystem.open_input_stream((target / MARKER).path) as stream:
        content = stream.read()
    return json.loads(content) if content.startswith(b'{"twotower"') else None


@contextmanager
def drafting(target: Folder, facts: Facts) -> Iterator[Folder]:
    """Yield a folder that readers skip, for its underscore. Its parts then become the target."""
    if target.exists() and not _is_empty(target):
        raise InputError(f"{target.url} exists already. Delete it, or export to a new folder.")
    beside = Folder(target.url.rpartition("/")[0])
    draft = (beside / f"_twotower-draft-{int(time.time())}-{uuid.uuid4().hex[:8]}").make()
    try:
        yield draft
        with draft.filesystem.open_output_stream((draft / MARKER).path) as stream:
            stream.write(json.dumps({"twotower": time.time()} | facts).encode())
        draft.sync()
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
    if (target / MARKER).exists():
        target.filesystem.delete_file((target / MARKER).path)
    target.delete()


def prune_exports(root: Folder, store: str, keep: int) -> None:
    """Delete this store's older nightly exports, and the drafts that killed jobs left."""
    written = {}
    for name in root.folders():
        if draft := DRAFT.fullmatch(name):
            if time.time() - int(draft[1]) > ABANDONED_SECONDS:
                (root / name).delete()
        elif (facts := marker(root / name)) and (facts.get("store"), facts["version"]) == (
            store,
            name,
        ):
            written[name] = facts["twotower"]
    for name in sorted(written, key=written.__getitem__)[:-keep]:
        discard(root / name)
