"""Which days of events a folder named key=value holds."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from twotower.config.inputs import Events
from twotower.tables.names import normalise_name, partition_values

# Other dates, such as export_date or signup_date, say nothing of when the events took place.
DAY_KEYS = ("date", "dt", "ds", "day", "eventdate", "eventday")


def is_day_key(key: str, source: Events) -> bool:
    return normalise_name(key) in (*DAY_KEYS, normalise_name(source.time))


def needed_days(source: Events, as_of: datetime) -> tuple[date, date]:
    """The first and last day that can hold wanted events, in UTC or in the source's zone."""
    zones = (UTC, ZoneInfo(source.timezone))
    last = max((as_of - timedelta(microseconds=1)).astimezone(zone).date() for zone in zones)
    if source.window_days is None:
        return date.min, last
    # A day to spare suits partitions cut in any zone.
    return date.fromordinal(max(1, as_of.toordinal() - source.window_days - 1)), last


def is_needed(path: str, source: Events, as_of: datetime) -> bool:
    """False if the folders in this path put all of the file's events outside the run's days."""
    first, last = needed_days(source, as_of)
    values = {normalise_name(key): value for key, value in partition_values(path).items()}
    for key, value in values.items():
        if is_day_key(key, source):
            with suppress(ValueError):
                return first <= date.fromisoformat(value) <= last
    held: tuple[int, ...] = ()
    for key in ("year", "month", "day"):
        if not values.get(key, "").isdecimal():
            break
        held += (int(values[key]),)
    return first.timetuple()[: len(held)] <= held <= last.timetuple()[: len(held)]
