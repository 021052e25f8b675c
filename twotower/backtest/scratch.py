"""Builds on the visible events, in a folder that is removed at the end."""

import logging
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from twotower.backtest.hidden import Hidden
from twotower.config import Config
from twotower.config.inputs import DATE
from twotower.config.section import resolve
from twotower.errors import InputError
from twotower.pipeline import Pipeline
from twotower.run import Run
from twotower.serving.version import Version, open_version
from twotower.steps.plan import plan_night
from twotower.store.folder import Folder
from twotower.tables.files import newest_snapshot
from twotower.times import iso
from twotower.version.stats import PrepareStats

log = logging.getLogger("twotower")


@contextmanager
def scratch_folder(parent: str | None) -> Iterator[Folder]:
    try:
        location = resolve(parent or tempfile.gettempdir(), Path())
    except ValueError as error:
        raise InputError(f"--scratch: {error}.") from None
    folder = (Folder(location) / f"twotower-evaluate-{uuid.uuid4().hex}").make()
    try:
        if folder.is_local:  # it holds a copy of the log
            Path(folder.path).chmod(0o700)
        yield folder
    finally:
        folder.delete()


def in_scratch(config: Config, folder: Folder, as_of: datetime | None) -> Config:
    """Nothing is ever live in this store, so no build starts from towers that saw hidden events."""
    events = config.events
    if events.path and (day := events.is_dated and (as_of or newest_snapshot(events))):
        # One snapshot of the log gives both parts. A dated catalogue stays that of the cut.
        events = events.model_copy(update={"path": events.path.replace(DATE, f"{day:%Y-%m-%d}")})
    places = {"store": (folder / "store").url, "workdir": (folder / "work").url, "export": None}
    return config.model_copy(update={"events": events, **places})


def build(config: Config, hidden: Hidden, pipeline: Pipeline) -> tuple[Version, PrepareStats]:
    log.info("Building on the events before %s", iso(hidden.start))
    try:
        run = Run(config, plan_night(config, hidden.start))
    except InputError as error:
        raise InputError(
            f"{error}\nThe build stands at {iso(hidden.start)}, and reads the snapshots of that "
            "day. --days moves it."
        ) from None
    pipeline.build(run)
    stats = run.store.fetch(run.plan.version).manifest.stats.prepare
    return open_version(run.store, run.plan.version), stats
