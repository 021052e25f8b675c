"""A request's times, as the epoch microseconds that a version works in."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from twotower.errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def micros(field: str, value: Any, zone: tzinfo = UTC) -> int:
    """`zone` is for a time that has none. A bare number is refused: its unit would be a guess."""
    moment = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
    with suppress(ValueError, TypeError):
        if isinstance(moment, str) and len(moment) > 8 and moment.isdigit():
            raise ValueError  # Python would read 1704112100000 as a day of 1704
        if not isinstance(moment, datetime):
            moment = datetime.fromisoformat(str(moment) if isinstance(moment, date) else moment)
        return int(
            ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - EPOCH) // MICROSECOND
        )
    raise InputError(
        f'{field}: {value!r:.60} is not a time. Give a datetime, or text like "2026-01-31T09:00Z".'
    )


def all_micros(field: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and not np.isnat(values).any():
        return values.astype("datetime64[us]").view(np.int64)
    return np.array([micros(field, value) for value in values], np.int64)
