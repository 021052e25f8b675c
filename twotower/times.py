"""Instants: as people write them, and as the epoch microseconds that a version works in."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from twotower.errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
HOUR = 3_600_000_000
DAY = 24 * HOUR


def now() -> datetime:
    return datetime.now(UTC)


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def parse_as_of(text: str) -> datetime:
    """A date is its 00:00 UTC, and a time with no zone is UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"The as-of {text!r} is not an ISO date or time, like 2026-03-31 or 2026-03-31T06:00Z."
        ) from None


def checked_as_of(as_of: datetime) -> datetime:
    if as_of > now():
        raise InputError(f"The as-of {iso(as_of)} is in the future. Give one up to now.")
    return as_of


def to_micros(moment: datetime) -> int:
    return int((moment - EPOCH) // MICROSECOND)


def from_micros(time: int) -> datetime:
    return EPOCH + time * MICROSECOND


def parse_time(field: str, value: Any, zone: tzinfo = UTC) -> int:
    """A time that a caller gave for `field`, in epoch microseconds.

    `zone` is for a time that names none. A bare number is refused: its unit would be a guess.
    """
    moment = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
    with suppress(ValueError, TypeError):
        if isinstance(moment, str) and len(moment) > 8 and moment.isdigit():
            raise ValueError  # Python would read 1704112100000 as a day of 1704
        if not isinstance(moment, datetime):
            moment = datetime.fromisoformat(str(moment) if isinstance(moment, date) else moment)
        return to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    raise InputError(
        f'{field}: {value!r:.60} is not a time. Give a datetime, or text like "2026-01-31T09:00Z".'
    )


def parse_times(field: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and not np.isnat(values).any():
        return values.astype("datetime64[us]").view(np.int64)
    return np.array([parse_time(field, value) for value in values], np.int64)
