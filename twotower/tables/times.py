"""Reads a column as instants."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as sub

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.sql import select
from twotower.tables.values import Parsed, as_text, fits, is_number, keep, unreadable

INSTANT, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
SPREADSHEET = "spreadsheet"
PLAUSIBLE = (315_532_800, 7_258_118_400)
"""1980 to 2200 in seconds: narrow enough to tell the units apart, and from 202401310830."""
YEAR_1000 = -30_610_224_000 * 10**6
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
YEAR_FIRST = r"\d{4}[-./]\d\d?[-./]\d\d?"
YEAR_LAST = r"\d\d?[-./]\d\d?[-./]\d{4}"
MONTH_BY_NAME = rf"{_WEEKDAY}(?:\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d{{4}}"
# No abbreviation such as BST is a zone here: it may mean Britain or Bangladesh.
_ZONE = r"(?:z|utc|gmt|[a-z]+/[a-z_/]+|(?:utc|gmt)?[+-][01]?\d(?::?[0-5]\d)?)"
_HOURS = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \x{202f}]?[ap]m)??"  # lazy, for "america/"
CLOCK = rf"(?:(?:t|,? +)(?P<clock>{_HOURS}) ?(?P<zone>{_ZONE})?)?"
CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M:%S.%f %p"]
FIELDS = {
    "year": "Yy", "month": "mbBj", "day": "dej", "hour": "HI", "minute": "M", "second": "S",
    "fraction": "f", "AM or PM": "p", "zone": "zZ", "weekday": "aA",
}  # fmt: skip
"""The letters after % in a `time_format` that give each part of a time."""


def times(cells: pa.Array, day_first: bool | None, source: Source) -> Parsed:
    """`day_first` is the order of dates like 01/02/2024, or None where no value decides it."""
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        return Parsed.all_valid(cells.cast(INSTANT, safe=False))
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Parsed.all_valid(_in_zone(cells.cast(LOCAL, safe=False), source.timezone))
    form = "seconds" if source.time_format == "%s" else source.time_format
    if form and form not in (*UNITS, SPREADSHEET):
        if order := re.match(r"%-?([dem])\W%-?[dem]", form):  # it holds for any time of day too
            day_first = order[1] != "m"
        values = _formatted(as_text(cells), form, source)
    else:
        values = _counted(cells, form, source.timezone)
    if values.null_count == cells.null_count:
        return Parsed.all_valid(values)
    text = as_text(cells)
    values = pc.coalesce(values, _written(keep(text, values.is_null()), day_first, source.timezone))
    bad = unreadable(text, values)
    if form:
        advice = (
            f'does not fit time_format = "{source.time_format}".\nCorrect the one or the other.'
        )
    elif day_first is None and fits(text.filter(bad)[:1], YEAR_LAST + CLOCK).any():
        advice = (
            "may have the day or the month first, and no value in the column decides it.\n"
            f'Set `time_format` in {source.section}, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y".'
        )
    else:
        advice = (
            "is not clearly a time, or is not written like the column's others.\n"
            f"Write it like 2024-01-31 08:30:00, or set `time_format` in {source.section}, such as "
            f'"%d/%m/%y %H:%M", "seconds" since 1970, or "{SPREADSHEET}" for days like 45322.'
        )
    return Parsed(values, bad, advice)


def _in_zone(local: pa.Array, zone: str) -> pa.Array:
    """When clocks go back, a time is its first occurrence. One that they skip is the gap's end."""
    if zone != "UTC":
        local = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    return local.cast(INSTANT)


def _timestamps(micros: np.ndarray, kind: pa.DataType) -> pa.Array:
    return pa.array(np.nan_to_num(micros).round().astype(np.int64), kind, mask=np.isnan(micros))


def _counted(cells: pa.Array, unit: str | None, zone: str) -> pa.Array:
    """A count since 1970 in the given unit, or in the one that its size implies; or 20240131."""
    if is_number(cells):
        count = np.asarray(cells.cast(pa.float64(), safe=False))
    else:
        text, mark = as_text(cells), "[.,]" if unit == SPREADSHEET else r"\."
        text = keep(text, fits(text, rf"-?\d+({mark}\d+)?(e\+?\d\d?)?"))
        count = np.asarray(pc.replace_substring(text, ",", ".").cast(pa.float64()))
    if unit == SPREADSHEET:  # days since the end of 1899, which put 1970 at 25,569
        seconds = np.where((count >= 61) & (count <= 200_000), (count - 25_569) * 86_400, np.nan)
        return _in_zone(_timestamps(seconds.round() * 1e6, LOCAL), zone)
    low, high = (-PLAUSIBLE[1], PLAUSIBLE[1]) if unit else PLAUSIBLE
    scales = [float(UNITS[unit])] if unit else list(map(float, UNITS.values()))
    fitting = [(count >= low * scale) & (count <= high * scale) for scale in scales]
    micros = np.select(fitting, [count * 1e6 / scale for scale in scales], np.nan)
    values = _timestamps(micros, INSTANT)
    if unit or not (is_day := (count >= 1900_01_01) & (count <= 2200_01_01)).any():
        return values
    days = as_text(pa.array(np.floor(count), mask=~is_day))
    return pc.coalesce(values, _written(_unpacked(days), None, zone))


def _unpacked(text: pa.Array) -> pa.Array:
    """20240131 and 20240131T083000, with ISO's punctuation."""
    text = sub(text, r"(?i)^(\d{8}t\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    return sub(text, r"(?i)^(\d{4})(\d\d)(\d\d)(t|$)", r"\1-\2-\3\4")


def _written(text: pa.Array, day_first: bool | None, zone: str) -> pa.Array:
    """A date, perhaps with a time of day and a zone."""
    with suppress(pa.ArrowInvalid):  # most columns are plain ISO, which Arrow reads at once
        return _in_zone(text.cast(LOCAL), zone)
    with suppress(pa.ArrowInvalid):
        return text.cast(INSTANT)
    pattern = f"^(?P<day>{YEAR_FIRST}|{YEAR_LAST}|{MONTH_BY_NAME}){CLOCK}$"
    encoded = text.dictionary_encode()
    parts = pc.extract_regex(_unpacked(pc.utf8_lower(encoded.dictionary)), pattern)
    day, clock, own_zone = parts.flatten()
    local = pc.add(_days(day, day_first), _clocks(clock))
    values = _in_zone(local, zone)
    if (has_zone := fits(own_zone, ".+")).any():  # DuckDB knows any offset in the form "gmt+5:30"
        own_zone = sub(own_zone, "^(?:z|utc|gmt)?([+-]|$)", r"gmt\1")
        zoned = pc.binary_join_element_wise(local.cast(pa.string()), own_zone, " ")
        values = pc.if_else(has_zone, select("try(text::TIMESTAMPTZ)", zoned), values)
    return values.take(encoded.indices)


def _days(text: pa.Array, day_first: bool | None) -> pa.Array:
    """Few formats are left to try once "sun, sept. 1, 2024" is "sep 1 2024"."""
    encoded = text.dictionary_encode()
    plain = sub(sub(encoded.dictionary, f"^{_WEEKDAY}", ""), r"([a-z]{3})[a-z]*\W+|\W+", r"\1 ")
    formats = [] if day_first is None else ["%d %m %Y" if day_first else "%m %d %Y"]
    return _strptime(plain, [*formats, "%Y %m %d", "%d %b %Y", "%b %d %Y"]).take(encoded.indices)


def _clocks(text: pa.Array) -> pa.Array:
    """The time since midnight. strptime needs a space before "pm", and at most six decimals."""
    plain = sub(sub(text, r"[.,](\d{1,6})\d*", r".\1"), r"\W?([ap]m)", r" \1")
    micros = "CASE text WHEN '' THEN 0 ELSE epoch_us(try_strptime(text, $formats)::TIME) END"
    return select(micros, plain, formats=CLOCKS).cast(pa.duration("us"))


def _strptime(text: pa.Array, formats: str | list[str]) -> pa.Array:
    """By the first format that fits. A time with a zone comes out in UTC.

    A format with a zone must come alone: given a list, DuckDB reads its 30 February as 1 March.
    """
    micros = select("try(epoch_us(try_strptime(text, $formats)))", text, formats=formats)
    return keep(micros, pc.greater(micros, YEAR_1000)).cast(LOCAL)  # %Y reads "24" as the year 24


def _formatted(text: pa.Array, form: str, source: Source) -> pa.Array:
    in_duckdb = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%e": "%d"}
    form = re.sub("%-?(.)", lambda code: in_duckdb.get("%" + code[1], "%" + code[1]), form)
    codes = [code for code in re.findall("%.?", form) if code != "%%"]
    _check_fields(codes, source)
    # DuckDB's %f takes at most six digits and its %z no Z. It would read "epoch" as 1970.
    if "%f" in codes:
        text = sub(text, r"(\d\d[.,]\d{6})\d+", r"\1")
    if "%z" in codes:
        text = sub(text, "Z$", "+00")
    local = _strptime(keep(text, fits(text, r".*\d.*")), form)
    return _in_zone(local, "UTC" if {"%z", "%Z"} & set(codes) else source.timezone)


def _check_fields(codes: list[str], source: Source) -> None:
    """strptime would quietly fill in 1900, January, the first or the morning."""
    known = ["%" + letter for letter in dict.fromkeys("".join(FIELDS.values()))]
    faults = [f"has {code}, which is not known" for code in codes if code not in known]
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
            f'Write it like "%d/%m/%Y %H:%M:%S", from {" ".join(known)}, or as one of: '
            f"{', '.join(UNITS)}, {SPREADSHEET}."
        )
