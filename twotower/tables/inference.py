"""Infers a column's schema from all its values, since 1,234 or 01/02/2024 alone is ambiguous."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Source
from twotower.tables import values
from twotower.tables.batch import Batch
from twotower.tables.times import CLOCK, MONTH_BY_NAME, YEAR_FIRST, YEAR_LAST, times
from twotower.tables.values import Parsed, fits, number_pattern

_OVER_12 = r"(?:1[3-9]|2\d|3[01])"


class ValuePattern(Enum):
    """The ways in which one value may be written. It has the first whose pattern fits."""

    YEAR_FIRST_DATE = rf"(?:{YEAR_FIRST}){CLOCK}|\d{{8}}t\d{{6}}.*"
    ZERO_OR_ONE = r"[01](?:\.0)?"
    CODE = r"0\d+|-?\d{16,}"  # as a number it would lose its zeros or its last digits
    WHOLE = number_pattern(None)
    POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"
    COMMA_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
    POINT = number_pattern(".")
    COMMA = number_pattern(",")
    TRUE_OR_FALSE = "true|false"
    YES = values.TRUE
    NO = values.FALSE
    MISSING = values.MISSING
    DAY_FIRST = rf"{_OVER_12}[-./]\d\d?[-./]\d{{4}}{CLOCK}"
    MONTH_FIRST = rf"\d\d?[-./]{_OVER_12}[-./]\d{{4}}{CLOCK}"
    DAY_OR_MONTH_FIRST = YEAR_LAST + CLOCK
    NAMED_MONTH = MONTH_BY_NAME + CLOCK
    TEXT = ".*"


P = ValuePattern
NUMBERS = {P.ZERO_OR_ONE, P.WHOLE, P.POINT, P.COMMA, P.POINT_OR_THOUSANDS, P.COMMA_OR_THOUSANDS}
DATES = {P.YEAR_FIRST_DATE, P.DAY_FIRST, P.MONTH_FIRST, P.DAY_OR_MONTH_FIRST, P.NAMED_MONTH}
BOOLEANS = {P.TRUE_OR_FALSE, P.YES, P.NO, P.ZERO_OR_ONE}


@dataclass
class ColumnProfile:
    """Statistics of a column's values. The profiles of its batches add up."""

    patterns: Counter[ValuePattern] = field(default_factory=Counter)
    short_decimals: set[str] = field(default_factory=set)
    """Values such as 1.10, which may be numbers or the names of versions."""
    has_lists: bool = False
    has_quoted_numerals: bool = False
    vector_lengths: Counter[int] = field(default_factory=Counter)

    @property
    def merges_labels(self) -> bool:
        """Whether two labels, such as 1.1 and 1.10, would be one as numbers."""
        return len(set(map(float, self.short_decimals))) < len(self.short_decimals)

    def add(self, other: "ColumnProfile") -> None:
        self.patterns += other.patterns
        self.short_decimals |= other.short_decimals
        self.has_lists |= other.has_lists
        self.has_quoted_numerals |= other.has_quoted_numerals
        self.vector_lengths += other.vector_lengths


@dataclass(frozen=True)
class ColumnSchema:
    """What reading one value needs to know of the whole column."""

    type: ColumnType | None
    """None for a column with no values."""
    is_list: bool
    has_dates: bool
    decimal: str | None
    """None if 1,234 could be read either way."""
    day_first: bool | None
    vector_length: int | None


TableSchema = dict[str, ColumnSchema]


def profile(cells: pa.Array, stored_as_strings: bool = False) -> ColumnProfile:
    cells = values.as_lists(cells)
    flat = values.elements(cells)
    found = ColumnProfile(has_lists=pa.types.is_list(cells.type))
    if pa.types.is_temporal(flat.type) and not pa.types.is_time(flat.type):
        found.patterns = +Counter({P.YEAR_FIRST_DATE: pc.count(flat).as_py()})
    elif values.is_number(flat) and not pa.types.is_integer(flat.type):
        # A stored number has no decimal mark, so it counts as one that needs none.
        found.patterns = +Counter(
            {P.WHOLE: pc.sum(pc.is_finite(flat.cast("f8", safe=False))).as_py() or 0}
        )
    else:
        distinct, counts = pc.value_counts(flat).flatten()
        text = values.as_text(distinct)
        text, counts = text.drop_null(), counts.filter(text.is_valid()).to_numpy()
        short = values.normalise_ids(text.filter(fits(text, r"\d{1,4}\.\d\d?|\d\d?\.\d{3}")))
        found.short_decimals = set(short.to_pylist())
        for pattern in ValuePattern:
            if len(text) and (fitting := fits(text, pattern.value)).any():
                found.patterns[pattern] = int(counts[fitting].sum())
                text, counts = text.filter(~fitting), counts[~fitting]
    found.has_quoted_numerals = stored_as_strings and not NUMBERS.isdisjoint(found.patterns)
    return found


def column_type(found: ColumnProfile) -> ColumnType | None:
    patterns = set(found.patterns) - {P.MISSING}
    if not patterns:
        return None
    # A lone NO is a country and a lone F a size, so those words need their opposite.
    if patterns <= BOOLEANS and (P.TRUE_OR_FALSE in patterns or {P.YES, P.NO} <= patterns):
        return ColumnType.BOOLEAN
    if patterns <= NUMBERS and not (found.has_quoted_numerals or found.merges_labels):
        return ColumnType.NUMBER
    return ColumnType.TIME if patterns <= DATES else ColumnType.TEXT


def infer_schema(
    profiles: Mapping[str, ColumnProfile],
    known_types: Mapping[str, ColumnType],
    decimal: str | None,
    semicolons: bool,
) -> TableSchema:
    """Where a column's values disagree the majority wins, and the others are reported as bad.

    A column that does not show its decimal mark takes that of the other columns of numbers.
    """
    types = {name: known_types.get(name) or column_type(profiles[name]) for name in profiles}
    numeric = (profiles[name].patterns for name in types if types[name] is ColumnType.NUMBER)
    usual_mark = _majority(sum(numeric, Counter[ValuePattern]()), P.POINT, P.COMMA)
    schema = {}
    for name, found in profiles.items():
        own = found.patterns
        mark = _majority(own, P.POINT, P.COMMA) or usual_mark
        in_doubt = P.COMMA_OR_THOUSANDS in own or (semicolons and P.POINT_OR_THOUSANDS in own)
        order = _majority(own, P.DAY_FIRST, P.MONTH_FIRST)
        schema[name] = ColumnSchema(
            types[name],
            found.has_lists,
            not DATES.isdisjoint(own),
            decimal or ("," if mark is P.COMMA else None if in_doubt and not mark else "."),
            order is P.DAY_FIRST if order else None,
            next((length for length, _ in found.vector_lengths.most_common(1)), None),
        )
    return schema


def cells_to_parse(batch: Batch, name: str, schema: ColumnSchema) -> pa.Array:
    """The column's cells, with one decimal mark throughout if they are to be numbers."""
    if schema.type is ColumnType.NUMBER and schema.decimal == ",":
        return values.with_decimal_commas(batch.columns[name], batch.json_numbers.get(name))
    return batch.columns[name]


def read_as(
    kind: ColumnType | None, cells: pa.Array, schema: ColumnSchema, source: Source
) -> Parsed:
    match kind:
        case ColumnType.NUMBER:
            return values.numbers(cells, schema.decimal, source.section)
        case ColumnType.BOOLEAN:
            return values.booleans(cells)
        case ColumnType.TIME:
            return times(cells, schema.day_first, source)
    return values.labels(cells)


def _majority(
    counts: Counter[ValuePattern], one: ValuePattern, other: ValuePattern
) -> ValuePattern | None:
    return max(one, other, key=counts.__getitem__) if counts[one] or counts[other] else None
