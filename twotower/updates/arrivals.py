"""Which input files hold something that neither the live version nor an update has read."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from twotower.config import Config
from twotower.config.inputs import DATE, Events
from twotower.errors import InputError, TwoTowerError
from twotower.tables.events import EventReader
from twotower.tables.files import (
    InputFile,
    ReadFile,
    check_unchanged,
    files_if_any,
    look_at,
    needed_files,
)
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
    recorded = [ReadFile.model_construct(**row) for row in recorded]
    # It never goes back. After a rollback, old files would be read again over later changes.
    overtaken_before = max(head.overtaken_before, min(live.plan.catalog_times, default=0))
    feed = (config.catalog and config.catalog.changes) or ""
    changes = _change_files(feed, as_of, overtaken_before)
    known = _marks(changes, feed, recorded)
    new_changes = {file for file in changes if file not in known} if given is None else set(given)
    read = [ReadFile.of(file) for file in changes if file in known or file in new_changes]
    try:
        event_files, events, marks = _new_events(config, live, head, as_of, recorded)
    except TwoTowerError as error:
        if given is None:
            raise
        # Whoever names a file, such as a sell-out, must not have to mend the log first.
        log.warning("This update reads no events. %s", error)
        event_files, events, marks = [], None, [each for each in recorded if each not in read]
    read = sorted([*read, *marks], key=lambda each: each.path)
    return Arrivals(
        sorted(new_changes, key=lambda file: (file.time, file.path)),
        event_files,
        events,
        pa.Table.from_pylist([each.model_dump() for each in read], FILES),
        overtaken_before,
    )


def _marks(
    files: list[InputFile], pattern: str, recorded: list[ReadFile]
) -> dict[InputFile, ReadFile]:
    """How far each file has been read, if at all.

    A project may move, so of a path only what follows the pattern's fixed folders is compared.
    """
    fixed = re.split(r"[*?\[{]", pattern)[0].count("/")
    by_stamp = defaultdict(list)
    for each in recorded:
        by_stamp[each.size, each.stamp].append(each)
    return {
        file: ReadFile.of(file, each.unread_from)
        for file in files
        for each in by_stamp.get((file.size, file.stamp), ())
        if each.path.endswith("/" + file.path.split("/", fixed)[-1])
    }


def _new_events(
    config: Config, live: Manifest, head: Update, as_of: datetime, recorded: list[ReadFile]
) -> tuple[list[InputFile], pa.Table | None, list[ReadFile]]:
    """The files that are read, their events, and how far updates have read all files by then."""
    source = _event_source(config, live)
    files = _event_files(source, as_of)
    own, by_night = (_marks(files, source.name, each) for each in (recorded, _read_by(live)))
    starts: dict[InputFile, int | None] = {}
    kept: dict[InputFile, ReadFile] = {}
    for file in files:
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
    day_first = live.stats.prepare.events.day_first
    missed, _ = _read_events(source, from_micros(head.night_as_of), again, day_first)
    new, marked = _read_events(source, as_of, starts, day_first)
    events = pa.concat_tables([*missed, *new]) if missed or new else None
    return list(starts | again), events, list((kept | marked).values())


def _read_events(
    source: Events, end: datetime, starts: dict[InputFile, int | None], day_first: bool | None
) -> tuple[list[pa.Table], dict[InputFile, ReadFile]]:
    """The files' events from their starts on, as one table or none, and how far each was read."""
    if not starts:
        return [], {}
    reader = EventReader(
        source, end, {file.path: start for file, start in starts.items()}, day_first
    )
    events, found = reader.rows_if_any(list(starts))
    # A file that only grew has a new size, and so is read again by the next update.
    for file, now in zip(starts, look_at([file.path for file in starts]), strict=True):
        if not now or (now != file and now.size <= file.size):
            check_unchanged([file])
    marks = {file: ReadFile.of(file, found.unread_from.get(file.path)) for file in starts}
    return [] if events is None else [events], marks


def _change_files(feed: str, as_of: datetime, overtaken_before: int) -> list[InputFile]:
    """Of every date up to the as-of: yesterday's last files may have come after its last update."""
    found = files_if_any(feed.replace(DATE, "????-??-??"), as_of) if feed else []
    if DATE in feed:
        found = [file for file in found if _date_in(file.path) <= f"{as_of:%Y-%m-%d}"]
    files = [file for file in found if file.time >= overtaken_before]
    if older := len(found) - len(files):
        log.info("Passed over %d files of %s that were written before the catalogue.", older, feed)
    return files


def _date_in(path: str) -> str:
    return max(re.findall(r"\d{4}-\d\d-\d\d", path)[-1:], default="")


def _event_source(config: Config, live: Manifest) -> Events:
    """Today's files, read as the live version read its own."""
    selection = live.plan.spec.towers.events.model_dump(exclude={"time_format", "timezone"})
    return config.events.model_copy(update=selection | {"context": []})


def _event_files(source: Events, as_of: datetime) -> list[InputFile]:
    if not source.path:
        log.warning("The events are in %s, so they wait for the night.", source.name)
        return []
    files = files_if_any(source.path, as_of)
    if not (files or source.is_dated):  # today's file may not be there yet
        raise InputError(
            f"{source.path}: no such file, or no file in it.\nCheck `path` in [events]."
        )
    return needed_files(files, source, as_of)


def _read_by(live: Manifest) -> list[ReadFile]:
    """Format 1 did not record which files have events after the as-of, so any of them may."""
    as_of = to_micros(live.plan.as_of)
    return live.stats.prepare.events.files or [
        ReadFile.of(file, as_of) for file in live.plan.inputs.events
    ]
