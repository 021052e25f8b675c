"""What a table's columns mean, from their names and a sample of their values."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Events
from twotower.tables.inference import NUMBERS, ValuePattern, column_type
from twotower.tables.init.sample import Sample
from twotower.tables.names import normalise_name
from twotower.tables.times import times
from twotower.tables.values import elements, normalise_ids, vectors


def _ids(nouns: str) -> list[str]:
    return [
        noun + end for end in ("id", "code", "no", "number", "key", "") for noun in nouns.split()
    ]


# Each list is in order of preference, and spelled as `normalise_name` leaves a name.
USER = _ids("user customer client visitor household member account shopper buyer reviewer")
USER += ["uid", "sessionid"]
ITEM = _ids("item product article stock movie book song track video listing content sku")
ITEM += ["asin", "parentasin", "isbn", "ean", "upc", "iid"]
TIME = ["timestamp", "eventtime", "eventtimestamp", "datetime", "ts", "createdat", "time", "date"]
KINDS = ["eventtype", "event", "eventname", "action", "type", "behavior", "behaviour"]
KINDS += ["behaviortype", "actiontype", "interactiontype", "interaction"]
AMOUNTS = ["quantity", "qty"]
KNOWN = [*USER, *ITEM, *TIME, "id", "title", "name", "description", "price", "category"]

TEXT = re.compile(r"title|description|summary|^(item|product|article)?name$")
LABEL = re.compile(r"categor|brand|genre|tags?$|type$|group$|colou?r|department|manufacturer")
FOREIGN_KEY = re.compile(r"(?i:[\W_](id|code|no))$|[a-z]I[dD]$")
PICTURE = re.compile(r"image|img|picture|photo|thumbnail|poster")
FILTER = re.compile(r"region|country|market|locale|language|stock|availab|status|price")
DAY = re.compile(r"\d{8}|[^:]+[-./ ][^:]+[-./ ][^:]+?([ T]0?0:[0:.]+Z?)?")
CLOCK = re.compile(r"(^|[ T])\d\d?:\d\d")


def by_name(columns: Sequence[str], names: list[str]) -> str | None:
    """The column that has the first of these names."""
    found = {normalise_name(column): column for column in reversed(columns)}
    return next((found[name] for name in map(normalise_name, names) if name in found), None)


def time_column(events: Sample) -> str | None:
    """A column of times with a likely name; else the only column of times; else just the name."""
    timed = [name for name in events.names if holds_times(events, name)]
    timed = [name for name in timed if name not in events.folders] or timed  # they hold days
    return by_name(timed, TIME) or (timed[0] if len(timed) == 1 else by_name(events.names, TIME))


def clock_column(events: Sample, time: str) -> str | None:
    """The column with the times of day, if `time` holds only days."""
    if not all(map(DAY.fullmatch, events.examples(time))):
        return None
    for name in events.names:
        values = events.examples(name)
        if all(map(CLOCK.search, values)) and not all(map(DAY.fullmatch, values)):
            return name
    return None


def date_orders(sample: Sample, name: str) -> set[ValuePattern]:
    """What the values say of whether the day or the month comes first. Empty if none has to."""
    found = set(sample.profile(name).patterns)
    decisive = found & {ValuePattern.DAY_FIRST, ValuePattern.MONTH_FIRST}
    return decisive or found & {ValuePattern.DAY_OR_MONTH_FIRST}


def time_format(sample: Sample, name: str) -> str | None:
    """The format of a column in which some date has a day over 12, and none contradicts it."""
    orders = date_orders(sample, name)
    if orders not in ({ValuePattern.DAY_FIRST}, {ValuePattern.MONTH_FIRST}):
        return None
    example = sample.examples(name)[0]
    fields = ["%d", "%m", "%Y"] if ValuePattern.DAY_FIRST in orders else ["%m", "%d", "%Y"]
    clock = ["", " %H:%M", " %H:%M:%S"][min(2, example.count(":"))]
    return next((mark for mark in "/.-" if mark in example), "/").join(fields) + clock


def holds_times(sample: Sample, name: str) -> bool:
    text, source = pa.array(sample.examples(name), pa.string()), Events(path="sample")
    either_order = (times(text, day_first, source).values for day_first in (True, False))
    return bool(pc.count(pc.coalesce(*either_order)).as_py() > 0.9 * len(text))


def shared_ids(events: Sample, name: str, table: Sample, key: str) -> float:
    """The share of the ids in a column of the events that the other sample holds."""
    ours = pc.unique(normalise_ids(events.text(name))).drop_null()
    return float(pc.mean(pc.is_in(ours, normalise_ids(table.text(key)))).as_py() or 0)


def repeat_share(
    events: Sample, user: str, item: str, time: str, among: pa.Array | None = None
) -> float:
    """The share of events, or of those marked, in which a user comes back to an item later."""
    names = {"user": user, "item": item, "time": time}
    rows = pa.table({role: events.text(name) for role, name in names.items()})
    rows = (rows if among is None else rows.filter(among)).drop_null()
    visits = rows.group_by(list(names)).aggregate([])
    pairs = visits.group_by(["user", "item"]).aggregate([])
    return 1 - len(pairs) / len(visits) if len(visits) else 0.0


def roles_of(table: Sample, name: str) -> list[str]:
    """The keys of [catalog] under which the column belongs; none if it looks useless."""
    values, word = table.examples(name), normalise_name(name)
    is_index = word.startswith(("unnamed", "indexlevel"))
    is_clock = pa.types.is_time(elements(table.stored(name)[0])[0].type)
    if not values or is_index or is_clock:
        return []
    if values[0].startswith(("http://", "https://")):
        return ["image"] if PICTURE.search(word) else []
    found, is_filter = table.profile(name), bool(FILTER.search(word))
    kind, patterns = column_type(found), set(found.patterns) - {ValuePattern.MISSING}
    if found.has_lists and patterns <= NUMBERS and "." in values[0] and _one_length(values):
        return ["vector"]
    if kind in (ColumnType.BOOLEAN, ColumnType.TIME) or patterns == {ValuePattern.ZERO_OR_ONE}:
        return ["filterable"]
    if TEXT.search(word):
        return ["text"]
    if kind and patterns <= NUMBERS and not (found.has_lists or is_label(name)):
        return ["numeric", "filterable"] if is_filter else ["numeric"]
    repeats = len(set(values)) <= 0.7 * len(values)
    if found.has_lists or repeats or LABEL.search(word) or is_filter:
        return ["categorical", "filterable"]
    return ["text"] if sum(" " in value for value in values) > len(values) / 3 else []


def _one_length(lists: list[str]) -> bool:
    return bool(pc.count_distinct(vectors(pa.array(lists)).values.value_lengths()).as_py() == 1)


def is_label(name: str) -> bool:
    """Whether the name says that any numbers in the column are names, as those of brand_id are."""
    return bool(LABEL.search(normalise_name(name)) or FOREIGN_KEY.search(name))


def filter_type(table: Sample, name: str, roles: list[str]) -> ColumnType:
    if "numeric" in roles:
        return ColumnType.NUMBER
    kind = column_type(table.profile(name)) or ColumnType.TEXT
    return ColumnType.TEXT if kind is ColumnType.NUMBER and is_label(name) else kind
