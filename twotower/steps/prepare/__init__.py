"""The prepare step: from the user's files to the version's `catalog` and `sequences` tables."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame

from twotower.errors import InputError
from twotower.index.choose import choose
from twotower.model.architecture import default_dim
from twotower.run import VERSION, Run
from twotower.spark import read
from twotower.steps.export import check_export
from twotower.steps.prepare.changes import changes_to_take, with_changes
from twotower.steps.prepare.departed import with_departed
from twotower.steps.prepare.events import (
    describe_events,
    distinct_events,
    match_events,
    of_people,
    trained_events,
)
from twotower.steps.prepare.guests import find_guests
from twotower.steps.prepare.inputs import read_catalog, read_events, read_users
from twotower.steps.prepare.missed import with_missed_items
from twotower.steps.prepare.renumber import renumber_events
from twotower.steps.prepare.types import check_heaviest_type, unnamed_types
from twotower.store.folder import Folder
from twotower.tables.files import check_unchanged
from twotower.version import files
from twotower.version.catalog_writer import write_catalog
from twotower.version.sequences import Holdout
from twotower.version.sequences_writer import write_sequences
from twotower.version.stats import CatalogStats, PrepareStats


def prepare(run: Run, out: Folder) -> PrepareStats:
    plan, scratch = run.plan, out / "scratch"
    with _unchanged_inputs(run):
        try:
            stats = (_reembed if plan.reembeds else _night)(run, out / VERSION, scratch)
        finally:
            run.spark.catalog.clearCache()
            scratch.delete()
    # What would fail a later step is refused now, before any training.
    dim = plan.spec.towers.dim or default_dim(stats.catalog.rows)
    if towers := plan.reembeds or plan.warm_start:
        dim = run.store.manifest(towers).stats.embed.dim
    choose(stats.catalog.items, dim, run.settings.index)
    check_export(run.config, plan.spec, stats.catalog.filter_types)
    return stats


@contextmanager
def _unchanged_inputs(run: Run) -> Iterator[None]:
    """If a file changed while it was read, that is the cause of any other error, so it is named."""
    check_unchanged(run.plan.inputs.files)
    try:
        yield
    finally:
        check_unchanged(run.plan.inputs.files)


def _night(run: Run, version: Folder, scratch: Folder) -> PrepareStats:
    spark, plan, settings = run.spark, run.plan, run.settings
    events, how_read = read_events(
        spark, settings.events, plan.inputs.events, plan.as_of, scratch / "events"
    )
    changes = changes_to_take(run)
    users = previous = trained = None
    if settings.users:
        users = read_users(spark, settings.users, plan.inputs.users, scratch / "users")
    if plan.catalog_base:
        previous = _stored_table(run, plan.catalog_base, files.CATALOG, scratch)
        if plan.warm_start:  # which is then the catalogue's base too
            sequences = _stored_table(run, plan.warm_start, files.SEQUENCES, scratch)
            trained = trained_events(sequences, previous)
        previous = with_missed_items(run, previous, events, scratch / "missed")
    rows, named_guests = distinct_events(events), plan.spec.towers.events.guests
    if settings.catalog:
        listed, guests = _read_catalog(run, changes, scratch), None
    else:  # only the events that are kept name its items, and so a bot's do not
        guests = find_guests(rows.persist(), named_guests)
        listed, previous = of_people(rows, guests).select("item_id").distinct(), None
        if listed.isEmpty():
            check_heaviest_type(of_people(rows, []), settings.events, unnamed_types(rows))
            raise _no_match(run, events, listed)
    catalog = _write_catalog(
        run, with_departed(listed, previous, events, plan), changes, version, scratch
    )

    matched = match_events(rows, read(spark, version / files.CATALOG), trained).persist()
    guests = find_guests(matched, named_guests) if guests is None else guests
    unnamed = unnamed_types(matched)
    described = describe_events(matched, plan.as_of, guests, unnamed)
    matched = of_people(matched, guests)
    check_heaviest_type(matched, settings.events, unnamed)
    if described is None:
        raise _no_match(run, events, listed)
    holdouts = [Holdout.EARLY_STOPPING, Holdout.GATE]
    if plan.spec.towers.ranker_holdout:
        holdouts.append(Holdout.RANKER)
    written = write_sequences(
        matched, users, holdouts, described.count, version / files.SEQUENCES, plan.spec.types
    )
    described = described.model_copy(update=how_read._asdict())
    return PrepareStats(catalog=catalog, events=described, users=written)


def _reembed(run: Run, version: Folder, scratch: Folder) -> PrepareStats:
    """The histories come with the towers, so the event log is not read again."""
    plan = run.plan
    assert plan.reembeds
    changes = changes_to_take(run)
    listed = _read_catalog(run, changes, scratch)
    previous = _stored_table(run, plan.reembeds, files.CATALOG, scratch)
    catalog = _write_catalog(
        run, with_departed(listed, previous, None, plan), changes, version, scratch
    )

    needed = [files.CATALOG, files.SEQUENCES, files.ACTIVITY, *files.KEPT_BY_REEMBED]
    source, manifest = run.store.fetch(plan.reembeds, needed)
    if not (on_listed := renumber_events(source, version)):
        raise _no_match(run, previous, listed)
    for name in files.KEPT_BY_REEMBED:
        if (source / name).exists():
            (version / name).upload(source / name)
    before = manifest.stats.prepare
    events = before.events.model_copy(update={"on_listed_items": on_listed})
    return PrepareStats(catalog=catalog, events=events, users=before.users)


def _read_catalog(run: Run, changes: pa.Table, scratch: Folder) -> DataFrame:
    plan, source = run.plan, run.settings.catalog
    assert source
    return read_catalog(
        run.spark,
        source,
        plan.inputs.catalog,
        scratch / "catalog",
        plan.filter_types,
        with_written=len(changes) > 0,
    )


def _write_catalog(
    run: Run, items: DataFrame, changes: pa.Table, version: Folder, scratch: Folder
) -> CatalogStats:
    newest = max(run.plan.catalog_times, default=0)
    items = with_changes(items, changes, newest, scratch / "changes")
    return write_catalog(items, version / files.CATALOG)


def _stored_table(run: Run, version: str, name: str, scratch: Folder) -> DataFrame:
    """A table of an earlier version. Spark may not reach the store, so it reads a copy."""
    copy = scratch / f"earlier-{name}"
    copy.upload(run.store.fetch(version, [name]).folder / name)
    return read(run.spark, copy)


def _no_match(run: Run, events: DataFrame, listed: DataFrame) -> InputError:
    source, catalog = run.settings.events, run.settings.catalog
    complete = events.dropna(subset=[c for c in ("user_id", "item_id") if c in events.columns])
    if (event := complete.first()) is None or catalog is None:
        return InputError(
            f"{source.name}: no event has both a {source.user} and a {source.item}.\n"
            "Check that [events] user and item name the right columns."
        )
    return InputError(
        f"{source.name}: no event matches an item of {catalog.name}. "
        f'The events have {source.item} "{event["item_id"]}", '
        f'and the catalogue has {catalog.id} "{listed.head(1)[0]["item_id"]}".\n'
        "Ids are compared as text. Write both the same way, leading zeros included."
    )
