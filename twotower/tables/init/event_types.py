"""Which column of a log holds the events' types, and a first weight for each."""

import re
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from twotower.event_types import EventTypes, type_name
from twotower.tables.init import guess
from twotower.tables.init.sample import Column
from twotower.tables.names import normalise_name

RATINGS = ["rating", "ratings", "stars", "starrating", "overall", "userrating"]
MAX_VALUES = 30  # a column with more is something else
MIN_FILLED = 0.9  # events with a blank type are left out, so a column of types is nearly full
UNKNOWN_WEIGHT = 1
STAR = re.compile(r"\d{1,2}(\.\d+)?")
# The first match decides, so "remove_from_cart" is no cart and "order_cancelled" no order.
WEIGHTS = {
    r"return(?!ing)|refund|dislike|thumbs?down|notinterested|^hid(e|den)": -6,
    r"remove|cancel|^un|impression|skip": 0,
    r"cart|basket|checkout|^bag|tobag|(payment|shipping)info": 3,
    r"purchase|buy|bought|order|transaction|sale|paid|payment": 6,
    r"fav|wish|like|save|bookmark|share|thumbs?up": 2,
    r"view|click|^pv$|visit|open|play|watch|listen|read": 1,
}


class TypeColumn(NamedTuple):
    column: Column
    weights: dict[str, int]
    unknown: list[str]
    """The types whose names say nothing of their worth."""
    is_rating: bool = False

    def is_heaviest(self) -> pa.Array:
        """For each event of the sample."""
        types = EventTypes(self.weights)
        codes = types.codes(self.column.text.fill_null("").to_pylist())
        return pa.array((codes >= 0) & types.is_heaviest[codes])


def find_types(free: list[Column]) -> TypeColumn | None:
    """Among the `free` columns: one of known kinds of event, else of stars, else a likely name."""
    counts = {column: found for column in free if len(found := _value_counts(column)) > 1}
    known = [column for column in counts if _is_mostly_known(counts[column])]
    stars = [column for column in counts if all(map(STAR.fullmatch, counts[column]))]
    if not known and (column := guess.by_name(stars, RATINGS)):
        return TypeColumn(column, _star_weights(list(counts[column])), [], is_rating=True)
    column = guess.by_name(known or list(counts), guess.KINDS) or next(iter(known), None)
    if column is None:
        return None
    weights = {value: _weight(value) for value, _ in counts[column].most_common()}
    filled = {value: UNKNOWN_WEIGHT if w is None else w for value, w in weights.items()}
    unknown = [value for value in weights if weights[value] is None]
    return TypeColumn(column, filled, unknown) if max(filled.values()) > 0 else None


def _value_counts(column: Column) -> Counter[str]:
    """Empty if the column has too many values to be types, or too many blanks."""
    if column.text.null_count > (1 - MIN_FILLED) * len(column.text):
        return Counter()
    found, counts = pc.value_counts(column.text.drop_null()), Counter[str]()
    for each in found.to_pylist() if len(found) <= MAX_VALUES else ():
        counts[type_name(each["values"])] += each["counts"]
    return counts


def _weight(value: str) -> int | None:
    return next(
        (w for pattern, w in WEIGHTS.items() if re.search(pattern, normalise_name(value))), None
    )


def _is_mostly_known(counts: Counter[str]) -> bool:
    known = [value for value in counts if _weight(value) is not None]
    is_most = sum(counts[value] for value in known) > 0.8 * counts.total()
    return is_most and len(set(map(_weight, known))) > 1


def _star_weights(values: list[str]) -> dict[str, int]:
    """On a scale of five: -2, -1, 0, 1 and 2. A scale of ten is halved, and half stars round up.

    A rating of 0 mostly stands for none given, so it is only read as history.
    """
    top = max(5, *map(float, values))
    fifths = {value: -(-5 * float(value) // top) for value in sorted(values, key=float)}
    weights = {value: int(fifth) - 3 if fifth else 0 for value, fifth in fifths.items()}
    # A short scale, such as 0 and 1, has no value that this would predict.
    return weights if max(weights.values()) > 0 else {v: int(f) for v, f in fifths.items()}
