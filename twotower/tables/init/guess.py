"""What a table's columns mean, from their names and a sample of their values."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Events, Users
from twotower.tables.inference import NUMBERS, ValuePattern, column_type
from twotower.tables.init.sample import Column, Sample
from twotower.tables.names import normalise_name
from twotower.tables.times import times
from twotower.tables.values import normalise_ids, vectors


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
CLOCK = re.compile(r"(.*[ T])?\d\d?:\d\d.*")
TIME_OF_DAY = re.compile(r"(\d\d:\d\d:[\d.]+\|?)+")
ORDERS = {ValuePattern.DAY_FIRST: "%d/%m/%Y", ValuePattern.MONTH_FIRST: "%m/%d/%Y"}


def by_name(columns: Sequence[Column], names: list[str]) -> Column | None:
    """The column that has the first of these names."""
    found = {normalise_name(column.name): column for column in reversed(columns)}
    return next((found[name] for name in map(normalise_name, names) if name in found), None)


def time_column(log: Sample) -> Column | None:
    """A column of times with a likely name; else the only column of times; else just the name."""
    timed = list(filter(holds_times, log.columns))
    timed = [each for each in timed if each.name not in log.folders] or timed  # they hold days
    return by_name(timed, TIME) or (timed[0] if len(timed) == 1 else by_name(log.columns, TIME))


def clock_column(log: Sample, time: Column) -> Column | None:
    """The column with the times of day, if `time` holds only days."""
    clocks = (c for c in log.columns if _all_match(CLOCK, c) and not _all_match(DAY, c))
    return next(clocks, None) if _all_match(DAY, time) else None


def needs_order(column: Column) -> bool:
    """Whether it has dates like 01/02/2024, which may start with the day or the month."""
    return not {*ORDERS, ValuePattern.DAY_OR_MONTH_FIRST}.isdisjoint(column.profile.patterns)


def time_format(columns: Sequence[Column]) -> str | None:
    """The format of columns in which some date has a day over 12, and none contradicts it."""
    forms = {ORDERS[found] for c in columns for found in c.profile.patterns if found in ORDERS}
    if len(forms) != 1:
        return None
    example = columns[0].examples[0]
    mark = next((mark for mark in "/.-" if mark in example), "/")
    return forms.pop().replace("/", mark) + ["", " %H:%M", " %H:%M:%S"][min(2, example.count(":"))]


def holds_times(column: Column) -> bool:
    text, source = pa.array(column.examples, pa.string()), Events(path="sample")
    either_order = (times(text, day_first, source).values for day_first in (True, False))
    return bool(pc.count(pc.coalesce(*either_order)).as_py() > 0.9 * len(text))


def shared_ids(column: Column, key: Column) -> float:
    """The share of the ids in a column of the events that `key` holds too."""
    ids = pc.unique(normalise_ids(column.text)).drop_null()
    return float(pc.mean(pc.is_in(ids, normalise_ids(key.text))).as_py() or 0)


def repeat_share(user: Column, item: Column, time: Column, among: pa.Array | None) -> float:
    """The share of events, or of those marked, in which a user comes back to an item later."""
    rows = pa.table({"user": user.text, "item": item.text, "time": time.text})
    rows = (rows if among is None else rows.filter(among)).drop_null()
    visits = rows.group_by(rows.column_names).aggregate([])
    pairs = visits.group_by(["user", "item"]).aggregate([])
    return 1 - len(pairs) / len(visits) if len(visits) else 0.0


def item_roles(column: Column) -> list[str]:
    """The keys of [catalog] under which the column belongs; none if it looks useless."""
    values, word, found = column.examples, normalise_name(column.name), column.profile
    if not values or word.startswith(("unnamed", "indexlevel")) or _all_match(TIME_OF_DAY, column):
        return []
    if values[0].startswith(("http://", "https://")):
        return ["image"] if PICTURE.search(word) else []
    kind, patterns = column_type(found), set(found.patterns) - {ValuePattern.MISSING}
    if found.has_lists and patterns <= NUMBERS and "." in values[0] and _one_length(values):
        return ["vector"]
    if kind in (ColumnType.BOOLEAN, ColumnType.TIME) or patterns == {ValuePattern.ZERO_OR_ONE}:
        return ["filterable"]
    if TEXT.search(word):
        return ["text"]
    if kind and patterns <= NUMBERS and not (found.has_lists or _is_label(column)):
        return ["numeric", "filterable"] if FILTER.search(word) else ["numeric"]
    repeats = len(set(values)) <= 0.7 * len(values)
    if found.has_lists or repeats or LABEL.search(word) or FILTER.search(word):
        return ["categorical", "filterable"]
    return ["text"] if sum(" " in value for value in values) > len(values) / 3 else []


def user_roles(column: Column) -> list[str]:
    """The same for [users]. Nothing filters users, so a yes-or-no column is a label."""
    roles = item_roles(column)
    if roles == ["filterable"] and column_type(column.profile) is not ColumnType.TIME:
        return ["categorical"]
    return [role for role in roles if role in Users.model_fields]


def filter_type(column: Column, roles: list[str]) -> ColumnType:
    if "numeric" in roles:
        return ColumnType.NUMBER
    kind = column_type(column.profile) or ColumnType.TEXT
    return ColumnType.TEXT if kind is ColumnType.NUMBER and _is_label(column) else kind


def _is_label(column: Column) -> bool:
    """Whether the name says that any numbers in the column are names, as those of brand_id are."""
    return bool(LABEL.search(normalise_name(column.name)) or FOREIGN_KEY.search(column.name))


def _one_length(lists: list[str]) -> bool:
    return bool(pc.count_distinct(vectors(pa.array(lists)).values.value_lengths()).as_py() == 1)


def _all_match(pattern: re.Pattern[str], column: Column) -> bool:
    return all(map(pattern.fullmatch, column.examples))
