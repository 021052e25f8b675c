"""The ways in which a value may be written. The whole column decides between them.

The patterns mean the same to Spark and to Python.
"""

import re
from collections.abc import Mapping

Seen = Mapping[str, int]
"""How many of a column's values have each spelling."""

PADDING = " \t\r\n\0\u00a0\u3000\ufeff"
POINT_ZERO = r"^(-?(?:0|[1-9]\d*))\.0+$"
TRUE, FALSE = "true|yes|t|y", "false|no|f|n"
MISSING = r"nan|nat|na|#?n/a|null|none|\\n|<na>"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"({'|'.join(MONTHS)})[a-z]*\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
GAPS = " \u00a0\u202f'\u2019"
"""What stands between thousands, whichever the decimal mark."""
ZONE = r"(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|[a-z]+/[a-z_/]+)"
CLOCK = rf"(?:(?:t|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \u202f]?[ap]m)? ?{ZONE}?)?"
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
PLAUSIBLE = (315_532_800, 7_258_118_400)
"""1980 to 2200 in seconds: narrow enough to tell the units apart, and from 202401310830."""
PACKED_DAYS = (1900_01_01, 2200_01_01)
_OVER_12 = r"(?:1[3-9]|2\d|3[01])"


def as_id(text: str) -> str:
    """What reading a file makes of this id, so that a request may spell it as the file did."""
    return re.sub(POINT_ZERO, r"\1", text.strip(PADDING))


def as_label(text: str) -> str:
    """The same for the value of a categorical or filterable column."""
    label = as_id(text)
    return label.lower() if label.lower() in ("true", "false") else label


def number_pattern(mark: str | None) -> str:
    """Numbers with this decimal mark; with none, those that need no decision."""
    if mark is None:
        return rf"[-+]?(?:\d+|\d{{1,3}}(?:[{GAPS}]\d{{3}})+)"
    between = GAPS + ("," if mark == "." else ".")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{between}]\d{{2,3}})*[{between}]\d{{3}})"
    return rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"


SPELLINGS = {  # the first that fits
    "iso": r"\d{4}-\d\d-\d\d(?:[t ]\d\d:\d\d:\d\d(?:\.\d+)?(?:(?-i:Z)|[+-]\d\d:\d\d)?)?",
    "flag": r"[01](?:\.0)?",
    "code": r"0\d+|-?\d{16,}",  # a double would lose the zeros or the last digits
    "whole": number_pattern(None),
    "point or thousands": r"[-+]?[1-9]\d{0,2}\.\d{3}",
    "comma or thousands": r"[-+]?[1-9]\d{0,2},\d{3}",
    "point": number_pattern("."),
    "comma": number_pattern(","),
    "truth": f"{TRUE}|{FALSE}",
    "missing": MISSING,
    "year first": rf"\d{{4}}[-./]\d\d?[-./]\d\d?{CLOCK}|\d{{8}}t\d{{6}}(?:\.\d+)?{ZONE}?",
    "day first": rf"{_OVER_12}[-./]\d\d?[-./]\d{{4}}{CLOCK}",
    "month first": rf"\d\d?[-./]{_OVER_12}[-./]\d{{4}}{CLOCK}",
    "day or month first": rf"\d\d?[-./]\d\d?[-./]\d{{4}}{CLOCK}",
    "month name": rf"{WEEKDAY}(?:\d\d?[- ]{MONTH}[- ]|{MONTH} \d\d?,? )\d{{4}}{CLOCK}",
    "list": r"""[^|]*\|.*|\[(?:["'\d-].*)?\]""",
}
NUMBERS = {"flag", "whole", "point", "comma", "point or thousands", "comma or thousands"}
DATES = {"iso", "year first", "day first", "month first", "day or month first", "month name"}


def anchored(pattern: str) -> str:
    return f"(?is)^(?:{pattern})$"


def spelling_of(text: str) -> str:
    fits = (name for name, form in SPELLINGS.items() if re.match(anchored(form), text, re.ASCII))
    return next(fits, "text")


def majority(seen: Seen, one: str, other: str) -> str | None:
    """The values that disagree with it will be reported as unreadable."""
    return max(one, other, key=lambda name: seen.get(name, 0)) if {one, other} & {*seen} else None


def decimal_mark(seen: Seen, table: Seen, semicolons: bool) -> str | None:
    """From the column, else from the table's other columns. None if 1,234 could be either."""
    if mark := majority(seen, "point", "comma") or majority(table, "point", "comma"):
        return "." if mark == "point" else ","
    in_doubt = "comma or thousands" in seen or (semicolons and "point or thousands" in seen)
    return None if in_doubt else "."


def filter_type(seen: Seen) -> str:
    found = set(seen) - {"missing"}
    if "list" in found:
        return "list"
    for kind, spellings in {"bool": {"flag", "truth"}, "number": NUMBERS, "time": DATES}.items():
        if found and found <= spellings:
            return kind
    return "text"
