"""Adds changes and events to an update's parts, and takes them out again.

Each part is at least twice as large as the next, as in a log-structured merge tree. So there are
only a few of them, and a row is written again only a few times however many updates follow.
"""

from collections.abc import Callable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from twotower.store.log import author
from twotower.version.changes import latest
from twotower.version.updates import UNDOABLE, Applied, Part, Update, Updates


def with_facts(
    updates: Updates, draft: Update, changes: pa.Table, events: pa.Table, at: datetime, forced: bool
) -> Update:
    items = len(changes["item_id"].unique())
    record = Applied(
        number=draft.number, at=at, by=author(), items=items, events=len(events), forced=forced
    )
    applied = [*draft.applied, record][-UNDOABLE:]

    def compact(merged: pa.Table) -> pa.Table:
        """An earlier value is kept for as long as the change after it can be taken back."""
        is_final = pc.field("update") < applied[0].number
        return pa.concat_tables([latest(merged.filter(is_final)), merged.filter(~is_final)])

    return draft.but(
        revision=draft.number,
        applied=applied,
        changes=_with_table(updates, draft.number, draft.changes, changes, compact),
        events=_with_table(updates, draft.number, draft.events, events, lambda t: t.sort_by("key")),
    )


def _with_table(
    updates: Updates,
    number: int,
    parts: list[Part],
    table: pa.Table,
    tidy: Callable[[pa.Table], pa.Table],
) -> list[Part]:
    if not len(table):
        return parts
    kept = list(parts)
    while kept and kept[-1].rows < 2 * len(table):
        table = pa.concat_tables([updates.table(kept.pop()), table])
    return [*kept, updates.new_part(number, tidy(table))]


def filtered(updates: Updates, number: int, parts: list[Part], keep: pc.Expression) -> list[Part]:
    """The parts with only some of their rows. One that loses none is not written again."""
    result = []
    for part in parts:
        if len(table := updates.table(part).filter(keep)):
            result.append(part if len(table) == part.rows else updates.new_part(number, table))
    return result


def without_update(updates: Updates, draft: Update, chosen: Applied) -> Update:
    """Without its changes, or if it has none, without its events.

    A wrong file of changes says nothing against the events that came with it. The update's files
    stay marked as read, so that the next one does not bring it back.
    """
    keep, number = pc.field("update") != chosen.number, draft.number
    left = [
        each.model_copy(update={"items": 0}) if each == chosen else each for each in draft.applied
    ]
    if not (chosen.items and chosen.events):
        left = [each for each in left if each.number != chosen.number]
    draft = draft.but(revision=number, applied=left, derived={})
    if not chosen.items:
        return draft.but(events=filtered(updates, number, draft.events, keep))
    return draft.but(
        undone=dict([*draft.undone.items(), (chosen.number, number)][-UNDOABLE:]),
        changes=filtered(updates, number, draft.changes, keep),
    )
