"""What a table's columns mean, from their names and a sample of their values."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from twotower.tables import spelling
from twotower.tables.names import plain
from twotower.tables.sample import Sample


def _ids(nouns: str) -> list[str]:
    return [
        noun + end for end in ("id", "code", "no", "number", "key", "") for noun in nouns.split()
    ]


# Each list is in order of preference, and spelled as `plain` leaves a name.
USER = [
    *_ids("user customer client visitor household member account shopper buyer reviewer"),
    "uid",
]
USER += ["sessionid"]
ITEM = _ids("item product article stock movie book song track video listing content sku")
ITEM += ["asin", "parentasin", "isbn", "ean", "upc", "iid"]
TIME = ["timestamp", "eventtime", "eventtimestamp", "datetime", "ts", "createdat", "time", "date"]
KINDS = ["eventtype", "event", "eventname", "action", "type", "behavior", "behaviour", "status"]
AMOUNTS = ["quantity", "qty"]
KNOWN = [*USER, *ITEM, *TIME, "id", "title", "name", "description", "price", "category"]

TEXT = re.compile(r"title|description|summary|^(item|product|article)?name$")
LABEL = re.compile(r"categor|brand|genre|tags?$|type$|group$|colou?r|department|manufacturer")
FOREIGN_KEY = re.compile(r"(?i:[\W_](id|code|no))$|[a-z]I[dD]$")
PICTURE = re.compile(r"image|img|picture|photo|thumbnail|poster")
FILTER = re.compile(r"region|country|market|locale|language|stock|availab|status|price")
DAY = re.compile(r"\d{8}|[^:]+[-./ ][^:]+[-./ ][^:]+?([ T]0?0:[0:.]+)?")
CLOCK = re.compile(r"(^|[ T])\d\d?:\d\d")


def by_name(sample: Sample, names: list[str]) -> str | None:
    found = {plain(column): column for column in reversed(sample.columns)}
    return next((found[name] for name in map(plain, names) if name in found), None)


def time_column(events: Sample) -> str | None:
    """A column of times with a likely name; else the only column of times; else just the name."""
    timed = [name for name in events.columns if holds_times(events, name)]
    timed = [name for name in timed if name not in events.folders] or timed  # they hold days
    named = Sample({name: events.columns[name] for name in timed})
    return by_name(named, TIME) or (timed[0] if len(timed) == 1 else by_name(events, TIME))


def clock_column(events: Sample, time: str) -> str | None:
    """The column with the times of day, if `time` holds only days."""
    if not all(map(DAY.fullmatch, events.values(time))):
        return None
    for name in events.columns:
        values = events.values(name)
        if all(map(CLOCK.search, values)) and not all(map(DAY.fullmatch, values)):
            return name
    return None


def order_is_clear(sample: Sample, name: str) -> bool:
    """Whether the values say, with one voice, if the day or the month comes first."""
    seen = sample.seen(name)
    orders = {"day first", "month first"} & {*seen}
    return len(orders) == 1 or not (orders or "day or month first" in seen)


def holds_times(sample: Sample, name: str) -> bool:
    def is_time(text: str) -> bool:
        if not re.fullmatch(r"[0-9]{8,19}(\.[0-9]+)?", text):
            return spelling.spelling_of(text) in spelling.DATES
        low, high = spelling.PLAUSIBLE
        is_epoch = any(low <= float(text) / scale <= high for scale in spelling.UNITS.values())
        return is_epoch or spelling.PACKED_DAYS[0] <= float(text) <= spelling.PACKED_DAYS[1]

    values = sample.values(name)
    return sum(map(is_time, values)) > 0.9 * len(values)


def id_values(sample: Sample, name: str) -> pa.Array:
    return pc.unique(pc.replace_substring_regex(sample.columns[name].drop_null(), r"\.0+$", ""))


def shared_ids(events: Sample, item: str, catalog: Sample, key: str) -> float:
    """The share of the events' items that the catalogue's sample holds."""
    found = pc.is_in(id_values(events, item), id_values(catalog, key))
    return float(pc.mean(found.cast(pa.int8())).as_py() or 0)


def repeat_share(events: Sample, user: str, item: str, time: str) -> float:
    """The share of events in which a user comes back to an item at another time."""
    names = {"user": user, "item": item, "time": time}
    rows = pa.table({role: events.columns[name] for role, name in names.items()}).drop_null()
    visits = rows.group_by(list(names)).aggregate([])
    pairs = visits.group_by(["user", "item"]).aggregate([])
    return 1 - len(pairs) / len(visits) if len(visits) else 0.0


def roles_of(catalog: Sample, name: str) -> list[str]:
    """The keys of [catalog] under which the column belongs; none if it looks useless."""
    values, word = catalog.values(name), plain(name)
    is_index = not word or word.startswith(("unnamed", "indexlevel"))
    if not values or is_index or name in catalog.unusable:
        return []
    kind = spelling.filter_type(catalog.seen(name))
    also = ["filterable"] if FILTER.search(word) else []
    if values[0].startswith(("http://", "https://")):
        return ["image"] if PICTURE.search(word) else []
    if re.fullmatch(r"\[[-+\d.eE,\s]+\]", values[0]) and "." in values[0]:
        return ["vector"]
    if kind in ("bool", "time"):
        return ["filterable"]
    if TEXT.search(word):
        return ["text"]
    repeats = len(set(values)) <= 0.7 * len(values)
    if kind == "number" and not (LABEL.search(word) or FOREIGN_KEY.search(name)):
        return ["numeric", *also]
    if kind == "list" or repeats or LABEL.search(word) or also:
        return ["categorical", *also]
    return ["text"] if sum(" " in value for value in values) > len(values) / 3 else []
