"""Which column of a log holds the events' types, and a first weight for each."""

import re
from collections import Counter
from typing import NamedTuple

import pyarrow.compute as pc

from twotower.event_types import type_name
from twotower.tables.init import guess
from twotower.tables.init.sample import Sample
from twotower.tables.names import normalise_name

RATINGS = ["rating", "ratings", "stars", "starrating", "overall", "userrating"]
MAX_VALUES = 30  # a column with more is something else
UNKNOWN_WEIGHT = 1
STAR = re.compile(r"\d{1,2}(\.\d+)?")
# The first match decides, so "remove_from_cart" is no cart and "order_cancelled" no order.
WEIGHTS = {
    r"return|refund|dislike|thumbs?down|notinterested|^hid(e|den)": -6,
    r"remove|cancel|^un|impression|skip": 0,
    r"cart|basket|checkout|^bag|tobag": 3,
    r"purchase|buy|bought|order|transaction|sale|paid|payment": 6,
    r"fav|wish|like|save|bookmark|share|thumbs?up": 2,
    r"view|click|^pv$|visit|open|play|watch|listen|read": 1,
}


class TypeColumn(NamedTuple):
    name: str
    weights: dict[str, int]
    unknown: list[str]
    """The types whose names say nothing of their worth."""
    is_rating: bool = False


def find_types(log: Sample, free: list[str]) -> TypeColumn | None:
    """Among the `free` columns: one of known kinds of event, else of stars, else a likely name."""
    counts = {name: found for name in free if len(found := _value_counts(log, name)) > 1}
    known = [name for name in counts if _is_mostly_known(counts[name])]
    stars = [name for name in counts if all(map(STAR.fullmatch, counts[name]))]
    if not known and (name := guess.by_name(stars, RATINGS)):
        return TypeColumn(name, _star_weights(list(counts[name])), [], is_rating=True)
    name = guess.by_name(known or list(counts), guess.KINDS) or next(iter(known), None)
    if name is None:
        return None
    weights = {value: _weight(value) for value, _ in counts[name].most_common()}
    filled = {value: UNKNOWN_WEIGHT if w is None else w for value, w in weights.items()}
    unknown = [value for value in weights if weights[value] is None]
    return TypeColumn(name, filled, unknown) if max(filled.values()) > 0 else None


def _value_counts(log: Sample, name: str) -> Counter[str]:
    """Empty if the column has too many values to be types."""
    found, counts = pc.value_counts(log.text(name).drop_null()), Counter[str]()
    for each in found.to_pylist() if len(found) <= MAX_VALUES else ():
        counts[type_name(each["values"])] += each["counts"]
    return counts


def _weight(value: str) -> int | None:
    return next(
        (w for pattern, w in WEIGHTS.items() if re.search(pattern, normalise_name(value))), None
    )


def _is_mostly_known(counts: Counter[str]) -> bool:
    known = [count for value, count in counts.items() if _weight(value) is not None]
    return len(known) > 1 and sum(known) > 0.8 * counts.total()


def _star_weights(values: list[str]) -> dict[str, int]:
    """On a scale of five: -2, -1, 0, 1 and 2. A scale of ten is halved, and half stars round up.

    A rating of 0 mostly stands for none given, so it is only read as history.
    """
    top = max(5, *map(float, values))
    fifths = {value: -(-5 * float(value) // top) for value in sorted(values, key=float)}
    weights = {value: int(fifth) - 3 if fifth else 0 for value, fifth in fifths.items()}
    # A short scale, such as 0 and 1, has no value that this would predict.
    return weights if max(weights.values()) > 0 else {v: int(f) for v, f in fifths.items()}
