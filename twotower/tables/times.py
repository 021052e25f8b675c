"""Spark expressions that read a column as instants. The session's zone is UTC."""

import re

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables import spelling
from twotower.tables.spelling import MONTH, PLAUSIBLE, UNITS, WEEKDAY, ZONE, anchored
from twotower.tables.values import Cells, Reading

STRPTIME = {
    "%Y": "yyyy", "%y": "yy", "%m": "M", "%d": "d", "%e": "d", "%j": "DDD", "%b": "MMM",
    "%B": "MMMM", "%H": "H", "%I": "h", "%M": "m", "%S": "s", "%p": "a", "%f": "SSSSSSSSS",
    "%z": "[XXX][XX][X]", "%Z": "z",
}  # fmt: skip
FIELDS = {
    "year": "Yy", "month": "mbBj", "day": "dej", "hour": "HI", "minute": "M", "second": "S",
    "fraction": "f", "AM or PM": "p", "zone": "zZ",
}  # fmt: skip
"""The letters after % that give each part of a time."""
SPREADSHEET = "spreadsheet"
TYPES = T.TimestampType | T.TimestampNTZType | T.DateType


def times(cells: Cells) -> Reading:
    source = cells.source
    if isinstance(cells.type, T.TimestampType):
        return Reading(cells, cells.column)
    if isinstance(cells.type, TYPES):
        return Reading(cells, _from_zone(cells.column.cast("timestamp"), source))
    form = "seconds" if source.time_format == "%s" else source.time_format
    ways = []
    if form == SPREADSHEET:
        ways.append(_serial(cells))
    elif form and form not in UNITS:
        ways.append(_formatted(cells, form))
    elif cells.is_number or {*cells.seen} & {*spelling.NUMBERS, "code"}:
        ways.append(_epoch(cells, form))
    if {*cells.seen} & spelling.DATES:
        ways.append(_calendar(cells))
    value = F.coalesce(*ways, F.lit(None).cast("timestamp"))
    return Reading(cells, value, cells.is_given & value.isNull(), _advice(cells))


def _advice(cells: Cells) -> str:
    source, seen = cells.source, cells.seen
    if source.time_format:
        return f'does not fit time_format = "{source.time_format}".\nCorrect the one or the other.'
    if "day or month first" in seen and not spelling.majority(seen, "day first", "month first"):
        return (
            "may have the day or the month first, and no value in the column decides it.\n"
            f'Set `time_format` in {source.section}, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y".'
        )
    return (
        "is not clearly a time, or is not written like the column's others.\n"
        f"Write it like 2024-01-31 08:30:00, or set `time_format` in {source.section}, such as "
        f'"%d/%m/%y %H:%M", "seconds" since 1970, or "{SPREADSHEET}" for days like 45322.'
    )


def _from_zone(clock: Column, source: Source) -> Column:
    return clock if source.timezone == "UTC" else F.to_utc_timestamp(clock, source.timezone)


def _epoch(cells: Cells, unit: str | None) -> Column:
    """A count since 1970 in the given unit, or in the one that its size implies; or 20240131."""
    if isinstance(cells.type, T.IntegralType):
        count = cells.column.cast("long")
    else:
        count = cells.text.try_cast("decimal(29,9)")

    def within(low: int, high: int, scale: int) -> Column:
        up, down = max(1, 10**6 // scale), max(1, scale // 10**6)
        micros = F.call_function("div", count * up, F.lit(down))
        return F.when(count.between(low * scale, high * scale), F.timestamp_micros(micros))

    if unit:
        return within(-PLAUSIBLE[1], PLAUSIBLE[1], UNITS[unit])
    day = F.try_to_timestamp(count.cast("long").cast("string"), F.lit("yyyyMMdd"))
    day = F.when(count.between(*spelling.PACKED_DAYS), _from_zone(day, cells.source))
    return F.coalesce(*(within(*PLAUSIBLE, scale) for scale in UNITS.values()), day)


def _serial(cells: Cells) -> Column:
    """Days since the end of 1899, which is how a spreadsheet saves a date with no format."""
    days = F.translate(cells.text, ",", ".").try_cast("double")
    seconds = F.when(days.between(61, 200_000), F.round((days - 25_569) * 86_400))
    return _from_zone(F.timestamp_seconds(seconds), cells.source)


def _calendar(cells: Cells) -> Column:
    """Bring the column's spellings to ISO's, and let Spark's cast do the rest."""
    text = iso = cells.text
    if unusual := {*cells.seen} & spelling.DATES - {"iso"}:
        for pattern, replacement in _rewrites(cells.seen):
            iso = F.regexp_replace(iso, "(?i)" + pattern, replacement)
    # The cast alone would take 2024 for a year, 08:30 for today, and BST for Bangladesh.
    complete = rf"\d{{4}}-\d\d?-\d\d?([t ]\d\d?:\d\d:\d\d(\.\d+)? ?{ZONE}?)?"
    clock = F.regexp_extract(iso, anchored(complete), 0).try_cast("timestamp")
    if unusual:
        hours = F.when(text.rlike(r"(?i)[ t]12:[\d:.]+\W?am\b"), -12)
        hours = hours.when(text.rlike(r"(?i)[ t](0?\d|1[01]):[\d:.]+\W?pm\b"), 12).otherwise(0)
        clock = F.timestamp_add("HOUR", hours, clock)
    if cells.source.timezone == "UTC":
        return clock
    zoned = text.rlike(rf"(?i)(:\d\d|t\d{{6}})([.,]\d+)?(\W?[ap]m)? ?{ZONE}$")
    return F.to_utc_timestamp(clock, F.when(zoned, "UTC").otherwise(cells.source.timezone))


def _rewrites(seen: spelling.Seen) -> list[tuple[str, str]]:
    steps = [
        (r"^(\d{4})[./](\d\d?)[./]", "$1-$2-"),
        (r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)", "$1-$2-$3 $4:$5:"),
    ]
    if order := spelling.majority(seen, "day first", "month first"):
        iso = "$3-$2-$1" if order == "day first" else "$3-$1-$2"
        steps.append((r"^(\d\d?)[-./](\d\d?)[-./](\d{4})", iso))
    if "month name" in seen:
        steps.append((rf"^{WEEKDAY}(\d\d?)[- ]{MONTH}[- ](\d{{4}})", "$3-$2-$1"))
        steps.append((rf"^{WEEKDAY}{MONTH} (\d\d?),? (\d{{4}})", "$3-$1-$2"))
        steps += [(f"-{month}-", f"-{n}-") for n, month in enumerate(spelling.MONTHS, 1)]
    return [
        *steps,
        (r"^([\d-]+)(?:t|,? +)(?=\d)", "$1 "),
        (r"^([\d-]+ \d\d?:\d\d)(?!:)", "$1:00"),
        (r"(?<=\d),(?=\d)", "."),
        (r"\W?[ap]m\b", ""),
    ]


def _formatted(cells: Cells, form: str) -> Column:
    # Spark parses no weekdays, and they add nothing.
    form, weekdays = re.subn(r"^%[aA],? *", "", form)
    text = F.regexp_replace(cells.text, r"^\p{L}+,? *", "") if weekdays else cells.text
    if cells.is_number:
        text = F.regexp_replace(cells.column.try_cast("decimal(29,9)").cast("string"), r"\.0+$", "")
    form = form.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%-", "%")
    pieces = re.findall("(?:[^%]|%%)+|%.?", form)
    _check_fields([piece for piece in pieces if re.fullmatch("%[^%]?", piece)], cells.source)
    packed = re.search("%[Yymd]%[Yymd]|%H%M", form)  # only fixed widths can be told apart
    pattern = "".join(
        STRPTIME[piece] * (2 if packed and piece[1] in "mdHIMS" else 1)
        if piece in STRPTIME
        else "'" + piece.replace("%%", "%").replace("'", "''") + "'"
        for piece in pieces
    )
    clock = F.try_to_timestamp(text, F.lit(pattern))
    return clock if {"%z", "%Z"} & {*pieces} else _from_zone(clock, cells.source)


def _check_fields(codes: list[str], source: Source) -> None:
    """Spark would quietly fill in 1970, January, the first or the morning."""
    faults = [f"has {code}, which is not known" for code in codes if code not in STRPTIME]
    needed = ["year", "month", "day", *(["AM or PM"] if "%I" in codes else [])]
    for field, letters in FIELDS.items():
        count = sum(codes.count("%" + letter) for letter in letters)
        if count > 1:
            faults.append(f"gives the {field} twice")
        elif not count and field in needed:
            faults.append(f"has no {field} (%{letters[0]})")
    if faults:
        raise InputError(
            f'time_format = "{source.time_format}" in {source.section} {" and ".join(faults)}.\n'
            f'Write it like "%d/%m/%Y %H:%M:%S", from {" ".join(STRPTIME)}, or as one of: '
            f"{', '.join(UNITS)}, {SPREADSHEET}."
        )
