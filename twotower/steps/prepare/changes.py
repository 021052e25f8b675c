"""A build takes over the changes that updates have made, unless its catalogue is newer."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.columns import LISTED, ColumnType, InputColumn, Role, input_columns
from twotower.run import Run
from twotower.spark import column, read
from twotower.steps.prepare.inputs import WRITTEN
from twotower.store.folder import Folder
from twotower.version.catalog_writer import COLUMN_TYPES
from twotower.version.changes import (
    CHANGES,
    changed_column,
    changed_feature,
    changed_listing,
    changes_taken_over,
    first_values,
)

NEW, AT = "new ", "at "  # before a column's name: its changed value, and the time of that change


def changes_to_take(run: Run) -> pa.Table:
    updates, plan = run.store.updates, run.plan
    if not plan.taken_over.changes:
        return CHANGES.empty_table()
    changes = updates.read(lambda head: updates.joined(head.changes, CHANGES))
    return changes_taken_over(changes, plan)


def with_changes(items: DataFrame, changes: pa.Table, newest: int, scratch: Folder) -> DataFrame:
    """`items` are listed or departed, and those from a file have the time when that was WRITTEN.

    Any other item was left out of the catalogue, whose last file was written at `newest`. A
    withdrawn item keeps its filter values, for an update that lists it again.
    """
    if not len(changes):
        return items
    ids, (decided, is_listed) = changes["item_id"].unique(), changed_listing(changes)
    cells = {LISTED: (decided, pa.array(is_listed))}
    for each in input_columns(items.columns):
        if pc.any(pc.equal(changes["column"], each.stored)).as_py():
            items, cells[each.stored] = _conformed(items, changes, each)
    wide = {"item_id": ids}
    for name, (changed, values) in cells.items():
        positions = pc.index_in(ids, changed)
        wide[NEW + name] = values.take(positions)
        wide[AT + name] = changes.filter(pc.field("column") == name)["time"].take(positions)
    with (scratch.make() / "changes.parquet").whole_file() as stream:
        pq.write_table(pa.table(wide), stream)
    changed_items = read(items.sparkSession, scratch)

    # Joins of this shape keep the catalogue where it is, and move only the changes.
    named = changed_items.where(column(AT + LISTED) > newest).select("item_id")
    known = items.select("item_id").join(F.broadcast(named), "item_id", "left_semi")
    added = named.join(known, "item_id", "left_anti").withColumn(LISTED, F.lit(False))
    joined = items.unionByName(added, allowMissingColumns=True).join(
        F.broadcast(changed_items), "item_id", "left"
    )
    written = F.coalesce(WRITTEN, F.lit(newest)) if WRITTEN in items.columns else F.lit(newest)

    def newer(name: str, value: Column, otherwise: Column) -> Column:
        return F.when(column(AT + name) > written, value).otherwise(otherwise)

    values = {name: newer(name, column(NEW + name), column(name)) for name in cells}
    withdrawn_at = F.when(~column(NEW + LISTED), column(AT + LISTED) / 1e6)
    values["left"] = newer(LISTED, withdrawn_at, F.col("left"))
    return joined.select([values.get(name, column(name)).alias(name) for name in items.columns])


def _conformed(
    items: DataFrame, changes: pa.Table, each: InputColumn
) -> tuple[DataFrame, tuple[pa.Array, pa.Array]]:
    """The items, and one column's changed ids and values, with both of one type."""
    if each.role is not Role.FILTER:
        return items, changed_feature(changes, each)
    cells, stored = column(each.stored), items.schema[each.stored].dataType
    is_list = isinstance(stored, T.ArrayType)
    kind = COLUMN_TYPES[stored.elementType if isinstance(stored, T.ArrayType) else stored]
    ids, values = changed_column(changes, each.stored)
    # A column with no values is read as text, which then says nothing of its type.
    may_be_empty = kind is ColumnType.TEXT and values.type.value_type != pa.string()
    if may_be_empty and items.where(cells.isNotNull()).isEmpty():
        items, is_list = items.withColumn(each.stored, F.lit(None)), False
    else:
        ids, values = changed_column(changes, each.stored, kind)
    if is_list:
        return items, (ids, values)
    if pc.max(values.value_lengths()).as_py() in (None, 1):
        return items, (ids, first_values(values))
    return items.withColumn(each.stored, F.when(cells.isNotNull(), F.array(cells))), (ids, values)
