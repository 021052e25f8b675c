"""The events before the as-of: user_id, item_id, time in epoch microseconds, type and context."""

from collections import Counter
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType, InputColumn, Role
from twotower.config.inputs import Events
from twotower.errors import InputError
from twotower.event_types import EventTypes
from twotower.tables import values
from twotower.tables.batch import Batch
from twotower.tables.reader import Findings, Formats, Reader
from twotower.tables.spelling import Spelling, Survey, survey
from twotower.tables.times import times
from twotower.tables.values import keep, to_mask
from twotower.tables.where import needs_survey, passing
from twotower.times import DAY, to_micros
from twotower.where import parse_where

NO_ID = ["NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", r"\N"]


class EventReader(Reader):
    """A blank user or item is null, and only such a row may have a null time."""

    source: Events

    def __init__(self, source: Events, as_of: datetime) -> None:
        self.source, self.conditions = source, parse_where(source.where)
        wanted = [source.user, source.item, source.time, *source.context, *source.where]
        wanted += [source.type] if source.type else []
        self.names = list(dict.fromkeys(wanted))
        self.end = to_micros(as_of)
        self.start = self.end - min(source.window_days or 10**7, 10**7) * DAY

    def read(self, batch: Batch, formats: Formats) -> tuple[pa.Table, Findings]:
        source, cells, found = self.source, batch.columns, Findings()
        if pa.types.is_string(cells[source.time].type):
            found.surveys[source.time] = survey(cells[source.time])
        for name in (condition.column for condition in self.conditions if needs_survey(condition)):
            found.surveys[name] = survey(cells[name])
        user, item = values.ids(cells[source.user]), values.ids(cells[source.item])
        when = times(cells[source.time], formats[source.time].day_first, source)
        time = when.values.cast(pa.int64())
        has_ids = to_mask(pc.and_(user.values.is_valid(), item.values.is_valid()))
        timeless = to_mask(time.is_null()) & has_ids
        advice = when.advice or "is not a time.\nGive every event its time."
        readings = [(source.user, user), (source.item, item)]
        readings.append((source.time, values.Reading(time, timeless, advice)))

        # A row is dropped only when it is known not to belong, so an unreadable one stays.
        matching = np.ones(len(time), bool)
        for condition in self.conditions:
            name = condition.column
            passes, used = passing(cells[name], condition, formats[name], source)
            matching &= np.logical_or.reduce([passes, *(reading.bad for reading in used)])
            readings += [(name, reading) for reading in used]
        for flaw in batch.flaws:  # a ragged row's cells may have shifted
            matching |= flaw.rows
        is_later = to_mask(pc.greater_equal(time, self.end))
        kept = matching & ~is_later & ~to_mask(pc.less(time, self.start))
        found.note_bad(batch, readings, kept)
        if not kept.any():
            nearest = pc.min(time.filter(matching)), pc.max(time.filter(matching & ~is_later))
            found.nearest_times = [each.as_py() for each in nearest if each.is_valid]
            found.timed_events = pc.count(time).as_py()

        columns = {}
        for output, name, ids in (("user_id", source.user, user), ("item_id", source.item, item)):
            columns[output] = _without_na(ids.values, kept, formats[name].type, found.surveys[name])
        columns["time"] = time
        if source.type:
            columns["type"] = _type_codes(cells[source.type], EventTypes(source.types))
        for name in source.context:
            columns[InputColumn(Role.CONTEXT, name).stored] = values.normalise_labels(cells[name])
        rows = pa.table(columns)
        return rows if kept.all() else rows.filter(kept), found

    def no_rows(self, findings: Findings) -> InputError:
        def show(micros: int) -> str:
            return f"{np.datetime64(micros, 'us').astype('datetime64[s]')}Z"

        name, count, nearest = self.source.name, findings.timed_events, findings.nearest_times
        if not count:
            return InputError(f"{name}: there are no events in it.\nCheck the input.")
        if not nearest:
            return InputError(f"{name}: none of its {count:,} events matches `where` in [events].")
        if min(nearest) >= self.end:
            return InputError(
                f"{name}: no events before the as-of time, {show(self.end)}. The first is at "
                f"{show(min(nearest))}.\n"
                "Choose a later --as-of, or check `time` and `time_format` in [events]."
            )
        return InputError(
            f"{name}: no events in the window before the as-of time, {show(self.end)}. The last is "
            f"at {show(max(time for time in nearest if time < self.end))}.\n"
            "Choose an earlier --as-of, or widen `window_days` in [events]."
        )


def _type_codes(cells: pa.Array, types: EventTypes) -> pa.Array:
    """Null where the type is blank, or is not named in the config."""
    texts = values.as_text(cells).dictionary_encode()
    codes = types.codes(texts.dictionary.to_pylist())
    return pa.array(codes, mask=codes < 0).take(texts.indices)


def _without_na(ids: pa.Array, kept: np.ndarray, kind: ColumnType | None, seen: Survey) -> pa.Array:
    """Among ids that are all numbers, NA and NULL are no ids. Among words they may well be.

    Whether this batch has words is noted in `seen`, from which the column's `kind` follows.
    """
    is_na = to_mask(pc.is_in(ids, pa.array(NO_ID)))
    is_word = to_mask(pc.invert(pc.ascii_is_decimal(pc.ascii_ltrim(ids, "-")))) & ~is_na
    seen.spellings += Counter({Spelling.TEXT: int((is_word & kept).sum())})
    if not is_na.any():
        return ids
    return keep(ids, pc.not_equal(ids, r"\N") if kind is ColumnType.TEXT else ~is_na)
