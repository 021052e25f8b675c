"""Which input files hold something that neither the live version nor an update has read."""

import logging
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from twotower.config import Config
from twotower.config.inputs import DATE, Events
from twotower.tables.events import EventReader
from twotower.tables.files import InputFile, ReadFile, files_if_any, list_files
from twotower.times import from_micros, to_micros
from twotower.version.manifest import Manifest
from twotower.version.updates import Update, Updates

log = logging.getLogger("twotower")
MAX_EVENT_BYTES = 512 << 20
"""An update reads in one process. More new events than this wait for the night."""
FILES = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "stamp": pa.string(), "unread_from": pa.int64()}
)


@dataclass(frozen=True)
class Arrivals:
    change_files: list[InputFile]
    """Oldest first."""
    event_files: list[InputFile]
    events: pa.Table | None
    """What `EventReader` found in those."""
    read: pa.Table
    """For `Update.files`, once all of these are read."""
    overtaken_before: int
    """For the field of `Update`."""


def find_arrivals(
    config: Config,
    live: Manifest,
    updates: Updates,
    head: Update,
    as_of: datetime,
    given: list[InputFile] | None,
) -> Arrivals:
    """`given` are files of changes to read in place of `[catalog] changes`."""
    recorded = updates.table(head.files).to_pylist() if head.files else []
    own = {each.file: each for each in (ReadFile.model_construct(**row) for row in recorded)}
    # It never goes back. After a rollback, old files would be read again over later changes.
    overtaken_before = max(head.overtaken_before, min(live.plan.catalog_times, default=0))
    changes = {file for file in _change_files(config, as_of) if file.time >= overtaken_before}
    new_changes = changes - own.keys() if given is None else set(given)
    read = [ReadFile.of(file) for file in changes if file in own or file in new_changes]

    source, by_night = _event_source(config, live), {each.file: each for each in _read_by(live)}
    starts: dict[InputFile, int | None] = {}
    kept: dict[InputFile, ReadFile] = {}
    for file in _event_files(source, as_of):
        marks = [each[file].unread_from for each in (own, by_night) if file in each]
        start = max(filter(None, marks), default=None)
        if None not in marks and (start is None or start < to_micros(as_of)):
            starts[file] = start
        if file in own and (file not in by_night or by_night[file].unread_from):
            kept[file] = own[file]
    # Updates leave out the events that the live night has. After a rollback, those are missing.
    again = dict.fromkeys(kept if head.night_as_of > to_micros(live.plan.as_of) else ())
    if (size := sum(file.size for file in starts | again)) > MAX_EVENT_BYTES:
        log.warning(
            f"{source.name}: {size >> 20:,} MiB of files are new or changed, and an update reads "
            f"up to {MAX_EVENT_BYTES >> 20}. These events wait for the night. Deliver new events "
            "in new files, and leave the old ones as they are."
        )
        starts, again = {}, {}
    missed, _ = _read_events(source, from_micros(head.night_as_of), again)
    new, marked = _read_events(source, as_of, starts)
    read = sorted([*read, *(kept | marked).values()], key=lambda each: each.path)
    return Arrivals(
        sorted(new_changes, key=lambda file: (file.time, file.path)),
        list(starts | again),
        pa.concat_tables([*missed, *new]) if missed or new else None,
        pa.Table.from_pylist([each.model_dump() for each in read], FILES),
        overtaken_before,
    )


def _read_events(
    source: Events, end: datetime, starts: dict[InputFile, int | None]
) -> tuple[list[pa.Table], dict[InputFile, ReadFile]]:
    """The files' events from their starts on, as one table or none, and how far each was read."""
    if not starts:
        return [], {}
    reader = EventReader(source, end, {file.path: start for file, start in starts.items()})
    events, found = reader.rows_if_any(list(starts))
    marks = {file: ReadFile.of(file, found.unread_from.get(file.path)) for file in starts}
    return [] if events is None else [events], marks


def _change_files(config: Config, as_of: datetime) -> list[InputFile]:
    """Of every date, since yesterday's last files may have come after its last update."""
    if not (config.catalog and config.catalog.changes):
        return []
    return files_if_any(config.catalog.changes.replace(DATE, "????-??-??"), as_of)


def _event_source(config: Config, live: Manifest) -> Events:
    """Today's files, read as the live version read its own."""
    selection = live.plan.spec.towers.events.model_dump(exclude={"time_format", "timezone"})
    return config.events.model_copy(update=selection | {"context": []})


def _event_files(source: Events, as_of: datetime) -> list[InputFile]:
    if not source.path:
        log.warning("The events are in %s, so they wait for the night.", source.name)
        return []
    # Today's file may not be there yet.
    is_awaited = source.is_dated and not files_if_any(source.path, as_of)
    return [] if is_awaited else list_files(source, as_of)


def _read_by(live: Manifest) -> list[ReadFile]:
    """Format 1 did not record which files have events after the as-of, so any of them may."""
    as_of = to_micros(live.plan.as_of)
    return live.stats.prepare.events.files or [
        ReadFile.of(file, as_of) for file in live.plan.inputs.events
    ]
