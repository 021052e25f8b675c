"""From what the files say to what is new: no event counts twice, and no change is made twice."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.columns import LISTED, Role
from twotower.serving.version import Version
from twotower.tables.changes import GivenCells
from twotower.version.changes import CHANGES, changed_listing, last_of_cell, latest, to_changes
from twotower.version.new_events import EVENTS, to_events, type_codes
from twotower.version.updates import Update

DESCRIBING = (Role.TEXT, Role.CATEGORICAL, Role.IMAGE, Role.VECTOR)


def new_changes(
    given: Sequence[tuple[GivenCells, int]], earlier: pa.Table, live: Version, update: int
) -> pa.Table:
    """The last value that is given for each cell. Each of `given` has the time when it was made.

    A row that describes an item which the version does not list adds it, unless that is withdrawn.
    `earlier` are the changes of earlier updates.
    """
    tables = (to_changes(*cells, update, time) for cells, time in given)
    changes = _not_overtaken(latest(pa.concat_tables([CHANGES.empty_table(), *tables])), earlier)
    decided = pa.concat_arrays([_withdrawn(earlier, live), changed_listing(changes)[0]])
    described = _describing(changes, live).filter(~pc.field("item_id").isin(decided))
    rows = live.items.rows_of(described["item_id"])
    is_new = (rows < 0) | (rows >= len(live.index.vectors)) | (find(live.index.unlisted, rows) >= 0)
    added = described.filter(is_new)
    ids = added["item_id"].combine_chunks()
    listing = to_changes(LISTED, ids, pa.repeat(True, len(ids)), update, 0)
    listing = listing.set_column(CHANGES.get_field_index("time"), "time", added["time"])
    return pa.concat_tables([changes, latest(listing)])


def _not_overtaken(changes: pa.Table, earlier: pa.Table) -> pa.Table:
    """A feed's file may be read only after a newer change to the same cell."""
    times = earlier.filter(pc.field("item_id").isin(changes["item_id"].unique()))
    both = pa.concat_tables([changes, times])
    newest = both["time"].to_numpy()[last_of_cell(both)[: len(changes)]]
    return changes.filter(changes["time"].to_numpy() >= newest)


def _withdrawn(earlier: pa.Table, live: Version) -> pa.Array:
    """The items whose withdrawal the version's catalogue has not overtaken."""
    listing = latest(earlier.filter(pc.field("column") == LISTED))
    holds = (pc.field("update") > live.plan.taken_over.changes) | (
        pc.field("time") > min(live.plan.catalog_times, default=0)
    )
    ids, is_listed = changed_listing(listing.filter(holds))
    return ids.filter(~is_listed)


def _describing(changes: pa.Table, live: Version) -> pa.Table:
    """The changes that describe an item, and so list it if it is new.

    Feeds of stock and prices often name items that the catalogue does not. They list none, unless
    the catalogue itself says no more of an item than that.
    """
    describing = [c.stored for c in live.spec.towers.item_columns if c.role in DESCRIBING]
    return changes.filter(pc.field("column").isin(describing)) if describing else changes


def without_repeated(
    changes: pa.Table, earlier: pa.Table, catalog_time: int, head: Update
) -> pa.Table:
    """Less the changes that are in force already, and are sure to stay so.

    One from before the catalogue's files were written is made again, for they would overtake it.
    So is one from before the last undo, for a version may hold what was taken back. And so is one
    that rests on a single update, which may yet be taken back, unless this is that update again.
    """
    same_items = earlier.filter(pc.field("item_id").isin(changes["item_id"].unique()))
    is_last = last_of_cell(same_items) == np.arange(len(same_items))
    holds = (pc.field("time") > catalog_time) & (pc.field("update") > head.last_undo)
    last = same_items.filter(is_last).filter(holds)
    previous = latest(same_items.filter(~is_last)).filter(holds)
    undoable = pc.field("update").isin(pa.array([a.number for a in head.applied], pa.int64()))
    sure = pa.concat_tables([last.filter(~undoable), last.filter(_is_among(last, previous))])
    unsure = changes.filter(~_is_among(changes, sure))
    if _is_among(unsure, last).all():
        sources = last.filter(_is_among(last, unsure))["update"].unique()
        if _is_among(earlier.filter(pc.field("update").isin(sources)), changes).all():
            return CHANGES.empty_table()
    return unsure


def _is_among(changes: pa.Table, others: pa.Table) -> np.ndarray:
    """For each change, whether one of the others gives the same cell the same value."""
    found = np.ones(len(changes), bool)
    found[_absent(_comparable(changes), _comparable(others))] = False
    return found


def _comparable(changes: pa.Table) -> pa.Table:
    joined = {
        name: pc.binary_join(changes[name].cast(pa.list_(pa.string())), "\0").fill_null("")
        for name in ("texts", "numbers")
    }
    return pa.table({"item_id": changes["item_id"], "column": changes["column"], **joined})


def new_events(
    rows: pa.Table | None, live: Version, guests: Sequence[str], update: int
) -> pa.Table:
    """Those of people, each once, that neither the live version nor an earlier update has."""
    if rows is None:
        return EVENTS.empty_table()
    rows = rows.drop_null().filter(~pc.field("user_id").isin(pa.array(guests, pa.string())))
    rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])
    events = to_events(rows, live.types, update)
    if live.new_events and (known := live.new_events.of_keys(np.unique(events["key"]))):
        events = events.take(_absent(_identities(events, live), _identities(known, live)))
    return events.take(_not_stored(events, live))


def _identities(events: pa.Table, live: Version) -> pa.Table:
    codes = pa.array(type_codes(events, live.types))
    return events.select(["user_id", "item_id", "time"]).append_column("code", codes)


def _not_stored(events: pa.Table, live: Version) -> np.ndarray:
    """A late event and one that is delivered again both lie before the version's as-of."""
    is_early = events["time"].to_numpy() < live.plan.as_of.timestamp() * 1e6
    early = events.filter(is_early)
    users = live.users.ids.rows_of(early["user_id"])
    ours = {
        "user": users,
        "row": live.items.rows_of(early["item_id"]),
        "time": early["time"],
        "code": type_codes(early, live.types),
    }
    late = _absent(pa.table(ours), live.users.events_of(np.unique(users[users >= 0])))
    return np.sort(np.append(np.flatnonzero(~is_early), np.flatnonzero(is_early)[late]))


def _absent(table: pa.Table, others: pa.Table) -> np.ndarray:
    """The ascending positions of the rows that the other table lacks."""
    numbered = table.append_column("position", pa.array(np.arange(len(table))))
    found = numbered.join(others.cast(table.schema), table.column_names, join_type="left anti")
    return np.sort(found["position"].to_numpy())
