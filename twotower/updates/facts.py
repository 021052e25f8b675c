"""From what the files say to what is new: no event counts twice, and no change is made twice."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.columns import LISTED, Role
from twotower.serving.version import Version
from twotower.tables.changes import GivenCells
from twotower.version.changes import CHANGES, changed_listing, latest, to_changes
from twotower.version.new_events import EVENTS, to_events, type_codes

DESCRIBING = (Role.TEXT, Role.CATEGORICAL, Role.IMAGE, Role.VECTOR)


def new_changes(
    given: Sequence[GivenCells], earlier: pa.Table, live: Version, update: int, time: int
) -> pa.Table:
    """The last value that is given for each cell. `earlier` are the changes of earlier updates."""
    tables = (to_changes(*cells, update, time) for cells in given)
    changes = latest(pa.concat_tables([CHANGES.empty_table(), *tables]))
    decided = pa.concat_arrays([changed_listing(each)[0] for each in (earlier, changes)])
    added = _described(changes, live)
    added = added.filter(pc.invert(pc.is_in(added, decided)))
    rows = live.items.rows_of(added)
    added = added.filter((rows < 0) | (find(live.index.unlisted, rows) >= 0))
    listing = to_changes(LISTED, added, pa.repeat(True, len(added)), update, time)
    return pa.concat_tables([changes, listing])


def _described(changes: pa.Table, live: Version) -> pa.Array:
    """The items that a row describes, and so lists if they are new.

    Feeds of stock and prices often name items that the catalogue does not. They list none, unless
    the catalogue itself says no more of an item than that.
    """
    describing = [c.stored for c in live.spec.towers.item_columns if c.role in DESCRIBING]
    if describing:
        changes = changes.filter(pc.field("column").isin(describing))
    return changes["item_id"].unique()


def without_repeated(changes: pa.Table, earlier: pa.Table, catalog_time: int) -> pa.Table:
    """Less the changes that are in force already.

    One that was made before the catalogue's files were written is made again, for they would
    overtake it.
    """
    earlier = latest(earlier.filter(pc.field("item_id").isin(changes["item_id"].unique())))
    earlier = earlier.filter(pc.field("time") > catalog_time)
    return changes.take(_absent(_comparable(changes), _comparable(earlier)))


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
