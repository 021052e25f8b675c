"""Which events pass a condition of [events] `where`. Each wanted value says how a cell is read."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Source, is_iso_time
from twotower.tables import values
from twotower.tables.inference import ColumnSchema, read_as
from twotower.tables.values import Parsed, count_by_row, to_mask
from twotower.times import parse_time
from twotower.where import COMPARISONS, Condition, Value


def value_types(condition: Condition) -> set[ColumnType]:
    return set(map(_type_of, condition.values))


def passing(
    cells: pa.Array, condition: Condition, schema: ColumnSchema, source: Source
) -> tuple[np.ndarray, list[Parsed]]:
    """Whether each row passes, and the results that say which rows could not be judged."""
    is_whole = any("|" in str(value) for value in condition.values)  # "Home | Shop" is no list
    cells = cells if is_whole else values.as_lists(cells)
    flat, zone = values.elements(cells), ZoneInfo(source.timezone)
    lower = pc.utf8_lower(values.normalise_labels(flat))
    results: dict[ColumnType, Parsed] = {}

    def compare(test: Callable, wanted: Value) -> np.ndarray:
        """False for an element with no value, which is NaN here."""
        kind = _type_of(wanted)
        if kind is ColumnType.BOOLEAN and schema.type is ColumnType.NUMBER:  # true is "not 0"
            return compare(np.greater, 0) | compare(np.less, 0) if wanted else compare(test, 0)
        if kind not in results:
            results[kind] = read_as(kind, flat, schema, source)
        found = results[kind].values
        if kind is ColumnType.TIME:
            found, wanted = found.cast(pa.int64()), parse_time("where", wanted, zone)
        return np.asarray(test(np.asarray(found.cast(pa.float64(), safe=False)), wanted))

    def is_among(choices: tuple[Value, ...]) -> np.ndarray:
        texts = values.as_labels([choice for choice in choices if isinstance(choice, str)])
        found = to_mask(pc.is_in(lower, pc.utf8_lower(pa.array(texts, pa.string()))))
        for choice in choices:
            kind = _type_of(choice)
            # "2024-01-31" may be a label, in a column that does not hold times.
            if kind is not ColumnType.TEXT and (kind is not ColumnType.TIME or schema.has_dates):
                found = found | compare(np.equal, choice)
        return found

    fitting = to_mask(lower.is_valid()) if condition.any_of is None else is_among(condition.any_of)
    for name, bound in condition.bounds:
        fitting = fitting & compare(COMPARISONS[name], bound)
    ruled_out = is_among(condition.none_of)
    for parsed in results.values() if condition.none_of else ():
        fitting = fitting & to_mask(parsed.values.is_valid())  # NA is as blank as an empty cell
    used = [values.broken_lists(flat), *results.values()]
    by_row = [parsed._replace(bad=count_by_row(cells, parsed.bad) > 0) for parsed in used]
    return (count_by_row(cells, fitting) > 0) & (count_by_row(cells, ruled_out) == 0), by_row


def _type_of(value: Value) -> ColumnType:
    if isinstance(value, str):
        return ColumnType.TIME if is_iso_time(value) else ColumnType.TEXT
    return ColumnType.BOOLEAN if isinstance(value, bool) else ColumnType.NUMBER
