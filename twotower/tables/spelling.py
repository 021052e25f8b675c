"""How a column is written. One value rarely shows it: 1,234 and 01/02/2024 depend on the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Source
from twotower.tables import values
from twotower.tables.times import CLOCK, MONTH_BY_NAME, YEAR_FIRST, YEAR_LAST, times
from twotower.tables.values import Reading, fits, number_pattern

_OVER_12 = r"(?:1[3-9]|2\d|3[01])"


class Spelling(Enum):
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


S = Spelling
NUMBERS = {S.ZERO_OR_ONE, S.WHOLE, S.POINT, S.COMMA, S.POINT_OR_THOUSANDS, S.COMMA_OR_THOUSANDS}
DATES = {S.YEAR_FIRST_DATE, S.DAY_FIRST, S.MONTH_FIRST, S.DAY_OR_MONTH_FIRST, S.NAMED_MONTH}
BOOLEANS = {S.TRUE_OR_FALSE, S.YES, S.NO, S.ZERO_OR_ONE}


@dataclass
class Survey:
    """What a column's values show. The surveys of its batches add up."""

    spellings: Counter[Spelling] = field(default_factory=Counter)
    short_decimals: set[str] = field(default_factory=set)
    """Values such as 1.10, which may be numbers or the names of versions."""
    has_lists: bool = False
    has_quoted_numerals: bool = False
    vector_lengths: Counter[int] = field(default_factory=Counter)

    @property
    def merges_labels(self) -> bool:
        """Whether two labels, such as 1.1 and 1.10, would be one as numbers."""
        return len(set(map(float, self.short_decimals))) < len(self.short_decimals)

    def add(self, other: "Survey") -> None:
        self.spellings += other.spellings
        self.short_decimals |= other.short_decimals
        self.has_lists |= other.has_lists
        self.has_quoted_numerals |= other.has_quoted_numerals
        self.vector_lengths += other.vector_lengths


@dataclass(frozen=True)
class ColumnFormat:
    """What reading one value needs to know of the whole column."""

    type: ColumnType | None
    """None for a column with no values."""
    is_list: bool
    has_dates: bool
    decimal: str | None
    """None if 1,234 could be read either way."""
    day_first: bool | None
    vector_length: int | None


def survey(cells: pa.Array, stored_as_strings: bool = False) -> Survey:
    cells = values.as_lists(cells)
    flat, _ = values.elements(cells)
    found = Survey(has_lists=pa.types.is_list(cells.type))
    if pa.types.is_temporal(flat.type) and not pa.types.is_time(flat.type):
        found.spellings = +Counter({S.YEAR_FIRST_DATE: pc.count(flat).as_py()})
    elif values.is_number(flat) and not pa.types.is_integer(flat.type):
        # A stored number has no decimal mark, so it counts as one that needs none.
        found.spellings = +Counter(
            {S.WHOLE: pc.sum(pc.is_finite(flat.cast("f8", safe=False))).as_py() or 0}
        )
    else:
        distinct, counts = pc.value_counts(flat).flatten()
        text = values.as_text(distinct)
        text, counts = text.drop_null(), counts.filter(text.is_valid()).to_numpy()
        short = values.normalise_ids(text.filter(fits(text, r"\d{1,4}\.\d\d?|\d\d?\.\d{3}")))
        found.short_decimals = set(short.to_pylist())
        for spelling in Spelling:
            if len(text) and (fitting := fits(text, spelling.value)).any():
                found.spellings[spelling] = int(counts[fitting].sum())
                text, counts = text.filter(~fitting), counts[~fitting]
    found.has_quoted_numerals = stored_as_strings and not NUMBERS.isdisjoint(found.spellings)
    return found


def column_type(found: Survey) -> ColumnType | None:
    spellings = set(found.spellings) - {S.MISSING}
    if not spellings:
        return None
    # A lone NO is a country and a lone F a size, so those words need their opposite.
    if spellings <= BOOLEANS and (S.TRUE_OR_FALSE in spellings or {S.YES, S.NO} <= spellings):
        return ColumnType.BOOLEAN
    if spellings <= NUMBERS and not (found.has_quoted_numerals or found.merges_labels):
        return ColumnType.NUMBER
    return ColumnType.TIME if spellings <= DATES else ColumnType.TEXT


def column_formats(
    surveys: Mapping[str, Survey], names: Iterable[str], decimal: str | None, semicolons: bool
) -> dict[str, ColumnFormat]:
    """Where a column's values disagree the majority wins, and the others are reported as bad."""
    surveys = defaultdict(Survey, surveys)
    table = sum((found.spellings for found in surveys.values()), Counter[Spelling]())
    formats = {}
    for name in names:
        found, own = surveys[name], surveys[name].spellings
        mark = _majority(own, S.POINT, S.COMMA) or _majority(table, S.POINT, S.COMMA)
        in_doubt = S.COMMA_OR_THOUSANDS in own or (semicolons and S.POINT_OR_THOUSANDS in own)
        order = _majority(own, S.DAY_FIRST, S.MONTH_FIRST)
        formats[name] = ColumnFormat(
            column_type(found),
            found.has_lists,
            not DATES.isdisjoint(own),
            decimal or ("," if mark is S.COMMA else None if in_doubt and not mark else "."),
            order is S.DAY_FIRST if order else None,
            next((length for length, _ in found.vector_lengths.most_common(1)), None),
        )
    return formats


def read_as(
    kind: ColumnType | None, cells: pa.Array, form: ColumnFormat, source: Source
) -> Reading:
    match kind:
        case ColumnType.NUMBER:
            return values.numbers(cells, form.decimal, source.section)
        case ColumnType.BOOLEAN:
            return values.booleans(cells)
        case ColumnType.TIME:
            return times(cells, form.day_first, source)
    return values.labels(cells)


def _majority(counts: Counter[Spelling], one: Spelling, other: Spelling) -> Spelling | None:
    return max(one, other, key=counts.__getitem__) if counts[one] or counts[other] else None
