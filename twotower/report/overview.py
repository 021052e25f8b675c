"""What the pages say of each version of a store, as of now.

An overview is made from the one before it, and reads only the verdicts and log entries that are
new. So its cost does not grow with the store.
"""

from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel

from twotower.errors import TooNewError
from twotower.report.curves import one_per_as_of
from twotower.store.log import Action, Canary, Entry, Log
from twotower.store.objects import ObjectInfo
from twotower.version.plan import BuildKind
from twotower.version.quality import Quality
from twotower.version.status import Status, status_of
from twotower.version.store import UNUSABLE, Store

LOG_LINES, NIGHTS = 50, 90  # how far the index looks back


class LogLine(BaseModel, frozen=True, from_attributes=True):
    """What happened in a log entry, without the state that it left."""

    number: int
    action: Action
    at: datetime
    by: str
    reason: str
    forced: bool
    was: str | None
    live: str | None
    canary: Canary | None = None

    @property
    def moved(self) -> set[str]:
        """The versions that went live or left service."""
        return set(filter(None, [self.was, self.live])) if self.was != self.live else set()


class Build(BaseModel, frozen=True):
    """What the index needs of a version's manifest and verdict."""

    kind: BuildKind
    as_of: datetime
    built: datetime
    items: int
    related: list[str]
    """The versions that it was built on or compared with."""
    verdict_file: ObjectInfo | None
    """It changes when the gate judges the version again."""
    failed: list[str]
    quality: Quality | None


class Row(BaseModel, frozen=True):
    """All that can change on a version's page. While the row stays the same, so does the page."""

    version: str
    build: Build
    status: Status
    on_hold: bool
    """It is live, and a rollback holds back new towers."""
    releases: list[LogLine]
    """When it went live and left service, oldest first."""
    links: list[str]
    """The versions that its page names, and that have a page themselves."""


class Overview(BaseModel, frozen=True):
    live: str | None = None
    on_hold: bool = False
    canary: Canary | None = None
    rows: dict[str, Row] = {}
    """By version, the newest first."""
    log: list[LogLine] = []
    """The last lines, and any earlier ones that moved a version in `rows`. Oldest first."""
    nights: list[Quality] = []
    """The quality of the versions that went live, pruned ones too."""


def read_overview(store: Store, earlier: Overview) -> Overview:
    head = store.log.head()
    builds = _builds(store, head, earlier)
    lines = _log_lines(store.log, head, earlier.log)
    lines = [e for e in lines if e.number > head.number - LOG_LINES or e.moved & builds.keys()]
    releases: dict[str, list[LogLine]] = {}
    for line in lines:
        for version in line.moved:
            releases.setdefault(version, []).append(line)

    rows = {}
    for version in sorted(builds, key=lambda v: (builds[v].as_of, builds[v].built), reverse=True):
        build, own = builds[version], releases.get(version, [])
        named = {*build.related, *(name for line in own for name in line.moved)} - {version}
        rows[version] = Row(
            version=version,
            build=build,
            status=status_of(version, head, is_refused=bool(build.failed)),
            on_hold=head.on_hold and version == head.live,
            releases=own,
            links=sorted(name for name in named if name in builds),
        )
    nights = earlier.nights
    if head.live and (verdict := store.verdict(head.live)):
        nights = one_per_as_of([*verdict.earlier, *nights, *filter(None, [verdict.quality])])
    return Overview(
        live=head.live,
        on_hold=head.on_hold,
        canary=head.canary,
        rows=rows,
        log=lines,
        nights=nights[-NIGHTS:],
    )


def _builds(store: Store, head: Entry, earlier: Overview) -> dict[str, Build]:
    """A version that is half written, damaged or being pruned has no page."""
    builds, verdict_files = {}, store.verdict_files()
    for version in set(store.names()) - set(head.being_pruned):
        known, file = earlier.rows.get(version), verdict_files.get(version)
        with suppress(*UNUSABLE, TooNewError):
            is_same = known and known.build.verdict_file == file
            builds[version] = known.build if known and is_same else _build(store, version, file)
    return builds


def _build(store: Store, version: str, verdict_file: ObjectInfo | None) -> Build:
    manifest, verdict = store.manifest(version), store.verdict(version)
    plan, against = manifest.plan, verdict.against if verdict else None
    return Build(
        kind=plan.kind,
        as_of=plan.as_of,
        built=manifest.sealed_at,
        items=manifest.stats.prepare.catalog.items,
        related=list(filter(None, [plan.reembeds, plan.warm_start, against])),
        verdict_file=verdict_file,
        failed=[check.name for check in verdict.failed] if verdict else [],
        quality=verdict.quality if verdict else None,
    )


def _log_lines(log: Log, head: Entry, known: list[LogLine]) -> list[LogLine]:
    """The known lines and the new ones. If the log was restored from a backup, it is read anew."""
    last = known[-1].number if known else 0
    numbers = range(max(1, last, head.number - LOG_LINES + 1), head.number + 1)
    lines = [LogLine.model_validate(e) for e in map(log.entry_if_intact, numbers) if e]
    if known and (last > head.number or any(e.number == last and e != known[-1] for e in lines)):
        return _log_lines(log, head, [])
    return known + [line for line in lines if line.number > last]
