"""Turn the users' files into the version's catalogue and each user's sequence."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import DataFrame

from twotower.errors import InputError
from twotower.index.choose import choose
from twotower.model.job import default_dim
from twotower.run import VERSION, Run
from twotower.spark import read
from twotower.steps.prepare.catalog import with_departed, write_catalog
from twotower.steps.prepare.inputs import read_catalog, read_events, read_users
from twotower.steps.prepare.renumber import renumber_sequences
from twotower.steps.prepare.sequences import (
    describe_events,
    match_events,
    trained_events,
    write_sequences,
)
from twotower.store.folder import Folder
from twotower.store.records import Facts
from twotower.tables.files import check_unchanged

# What a re-embed takes over from its parent.
INHERITED = ("towers", "counts", "ranker")


def prepare(run: Run, out: Folder) -> Facts:
    scratch = out / "scratch"
    with _steady_inputs(run):
        try:
            build = _night if run.plan.kind == "nightly" else _reembed
            facts = build(run, out / VERSION, scratch)
        finally:
            run.spark.catalog.clearCache()
            scratch.delete()
    dim = run.settings.model.dim or default_dim(facts["rows"])
    if run.plan.parent:
        dim = run.store.manifest(run.plan.parent).facts["embed"]["dim"]
    choose(facts["items"], dim, run.settings.index)  # an index that cannot fit is refused now
    return facts


@contextmanager
def _steady_inputs(run: Run) -> Iterator[None]:
    """A file that changed under us is the cause of whatever else went wrong, so it is named."""
    files = [file for files in run.plan.inputs.values() for file in files]
    check_unchanged(files)
    try:
        yield
    finally:
        check_unchanged(files)


def _night(run: Run, version: Folder, scratch: Folder) -> Facts:
    spark, plan, settings = run.spark, run.plan, run.settings
    events = read_events(
        spark, settings.events, plan.inputs["events"], plan.as_of, scratch / "events"
    )
    users = remembered = trained = None
    if settings.users:
        users = read_users(spark, settings.users, plan.inputs["users"], scratch / "users")
    if plan.previous:
        previous, _ = run.store.fetch(plan.previous)
        remembered = _stage(run, previous, "catalog", scratch)
        if plan.parent:
            trained = trained_events(_stage(run, previous, "sequences", scratch), remembered)
    if settings.catalog:
        listed = read_catalog(
            spark, settings.catalog, plan.inputs["catalog"], scratch / "catalog", {}
        )
    else:
        listed = events.select("item_id").dropna().distinct()
        remembered = None
    facts = write_catalog(with_departed(listed, remembered, events, plan), version / "catalog")

    matched = match_events(events, read(spark, version / "catalog"), trained).persist()
    facts |= describe_events(matched, plan.as_of)
    if not facts["events_on_listed"]:
        raise _no_match(run, events, listed)
    holdouts = ["stop", "gate", *(["rank"] if settings.rank else [])]
    return facts | write_sequences(matched, users, holdouts, facts["events"], version / "sequences")


def _reembed(run: Run, version: Folder, scratch: Folder) -> Facts:
    """The histories are the parent's, so the event log is not read again."""
    spark, plan = run.spark, run.plan
    assert plan.parent and run.settings.catalog
    listed = read_catalog(
        spark, run.settings.catalog, plan.inputs["catalog"], scratch / "catalog", {}
    )
    parent, manifest = run.store.fetch(plan.parent)
    remembered = _stage(run, parent, "catalog", scratch)
    facts = write_catalog(with_departed(listed, remembered, None, plan), version / "catalog")
    on_listed = renumber_sequences(parent, version)
    if not on_listed:
        raise _no_match(run, remembered, listed)
    for name in INHERITED:
        if (parent / name).exists():
            (version / name).upload(parent / name)
    return manifest.facts["prepare"] | facts | {"events_on_listed": on_listed}


def _stage(run: Run, version: Path, name: str, scratch: Folder) -> DataFrame:
    """Read a table of an earlier version. Spark may not reach the store, so it gets a copy."""
    copy = scratch / f"earlier-{name}"
    copy.upload(version / name)
    return read(run.spark, copy)


def _no_match(run: Run, events: DataFrame, listed: DataFrame) -> InputError:
    source, catalog = run.settings.events, run.settings.catalog
    place = source.name
    complete = events.dropna(subset=[c for c in ("user_id", "item_id") if c in events.columns])
    if (event := complete.first()) is None or catalog is None:
        return InputError(
            f"{place}: no event has both a {source.user} and a {source.item}.\n"
            "Check that [events] user and item name the right columns."
        )
    return InputError(
        f"{place}: no event matches an item of {catalog.name}. "
        f'The events have {source.item} "{event["item_id"]}", '
        f'and the catalogue has {catalog.id} "{listed.head(1)[0]["item_id"]}".\n'
        "Ids are compared as text. Export both the same way, leading zeros included."
    )
