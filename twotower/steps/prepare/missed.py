"""Items that came and went while no night was released. Only those days' snapshots list them."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial, reduce

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from twotower.columns import Role, input_columns
from twotower.errors import InputError
from twotower.run import Run
from twotower.steps.prepare.inputs import read_catalog
from twotower.store.folder import Folder
from twotower.tables.files import check_unchanged, list_files

log = logging.getLogger("twotower")


def with_missed_items(
    run: Run, previous: DataFrame, events: DataFrame, scratch: Folder
) -> DataFrame:
    """The earlier version's catalogue, and the items of missed snapshots that an event names."""
    if not (snapshots := list(_missed_snapshots(run, scratch))):
        return previous
    union = partial(DataFrame.unionByName, allowMissingColumns=True)
    newest_first = F.row_number().over(Window.partitionBy("item_id").orderBy(F.desc("left")))
    missed = (
        reduce(union, snapshots)
        .join(previous, "item_id", "left_anti")
        .join(events, "item_id", "left_semi")
        .withColumn("place", newest_first)
    )
    return union(previous, missed.where(F.col("place") == 1).drop("place"))


def missed_days(last_night: datetime, as_of: datetime, window_days: int | None) -> list[datetime]:
    """The midnights between two nights' own, back to the first day whose events are read."""
    today = as_of.replace(hour=0, minute=0, second=0, microsecond=0)
    missed = (as_of.date() - last_night.date()).days - 1
    return [today - timedelta(days=n + 1) for n in range(min(missed, window_days or missed))]


def _missed_snapshots(run: Run, scratch: Folder) -> Iterator[DataFrame]:
    """A snapshot that is absent or unreadable may be why its night was missed, and is skipped."""
    source, plan = run.settings.catalog, run.plan
    if not (source and source.is_dated and plan.catalog_base):
        return
    last_night = run.store.plan(plan.catalog_base).as_of
    for day in missed_days(last_night, plan.as_of, run.settings.events.window_days):
        try:
            files = list_files(source, day)
            items = read_catalog(run.spark, source, files, scratch, plan.filter_types)
        except InputError as error:
            reason = str(error).partition("\n")[0]
            log.warning("Building without the catalogue of %s. %s", day.date(), reason)
            continue
        check_unchanged(files)
        filters = [column.stored for column in input_columns(items.columns, Role.FILTER)]
        yield items.drop(*filters).withColumn("left", F.lit((day + timedelta(1)).timestamp()))
