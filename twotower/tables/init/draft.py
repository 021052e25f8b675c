"""A first twotower.toml for someone's files, with what is left for them to decide."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from twotower.columns import ColumnType
from twotower.config.inputs import Catalog, Events, Users
from twotower.tables.inference import ValuePattern, infer_schema
from twotower.tables.init import guess
from twotower.tables.init.event_types import TypeColumn, find_types
from twotower.tables.init.sample import ROWS, Column, Sample
from twotower.tables.names import quote

COMMON_REPEATS = 0.1
ROLES = {
    "text": "the item tower reads the words",
    "categorical": "one label or a list in each row",
    "numeric": "",
    "filterable": "what a request's `where` may name",
}


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def set(self, key: str, value: object, comment: str = "") -> None:
        line = f"{key} = {_toml(value)}"
        self.lines.append(f"{line:<32} # {comment}" if comment else line)

    def ask(self, key: str, example: object, question: str) -> None:
        self.set(f"# {key}", example, "to decide")
        self.undecided.append(question)

    def start(self, sample: Sample, folder: Path) -> None:
        """Open a source's section, with the keys that say how its files are read."""
        source, path = sample.source, Path(sample.source.name)
        near = path.is_absolute() and path.is_relative_to(folder)
        self.lines += ["", source.section]
        self.set("path", str(path.relative_to(folder)) if near else source.name)
        if source.encoding != "utf-8":
            self.set("encoding", source.encoding)
        if sample.unnamed:
            self.set("columns", [each.name for each in sample.unnamed], "the file has no header")
            self.set("separator", source.separator)
            first = ", ".join(f"{each.name} {each.quoted_example}" for each in sample.unnamed)
            self.undecided.append(
                f"{source.section} has no header, so check the guess in `columns`: {first}."
            )

    def set_column(self, key: str, column: Column | None, sample: Sample) -> None:
        if column:
            self.set(key, column.name)
        else:
            question = f"Which column is `{key}` in {sample.source.section}."
            self.ask(key, "", f"{question} There are: {_names(sample.columns)}.")

    def list_unused(self, columns: list[Column]) -> None:
        if columns:
            self.lines.append(f"# Not used: {_names(columns)}")


def draft(events: Events, catalog: Catalog | None, users: Users | None, folder: Path) -> Draft:
    """The config for a file in `folder`, from the first rows of each source."""
    log = Sample(events, guess.KNOWN)
    time = guess.time_column(log)
    _name_columns(log, ["user_id", "item_id"], time)
    user, item = guess.by_name(log.columns, guess.USER), guess.by_name(log.columns, guess.ITEM)
    items = Sample(catalog, guess.KNOWN) if catalog else None
    key = _id_column(items, item, "item_id", guess.ITEM) if items else None
    if key and not item:
        others = (column for column in log.columns if column not in (user, time))
        item = next((column for column in others if guess.shared_ids(column, key) > 0.9), None)
    free = [column for column in log.columns if column not in (user, item, time)]
    typed = find_types(free)

    out = Draft()
    out.set("store", "store", "where versions are kept: a folder or an object-store URL")
    out.start(log, folder)
    for role, column in {"user": user, "item": item, "time": time}.items():
        out.set_column(role, column, log)
    if time:
        _time(out, log, time)
    _types(out, free, typed)
    if items:
        out.start(items, folder)
        _attributes(out, items, key, item)
    else:
        out.lines += ["", "# With no [catalog], the items are those of the events."]
    if users:
        people = Sample(users, guess.KNOWN)
        key = _id_column(people, user, "user_id", guess.USER)
        out.start(people, folder)
        _attributes(out, people, key, user)
    if typed and typed.is_rating:
        out.lines += ["", "[serve]"]
        out.set("exclude_seen", True, "leave out all that a user has rated, with any stars")
    elif user and item and time:
        # A purchase after a view is no repeat, so only the heaviest type counts.
        share = guess.repeat_share(user, item, time, typed.is_heaviest() if typed else None)
        if share >= COMMON_REPEATS:
            out.lines += ["", "[serve]"]
            kind = "events of the heaviest type" if typed else "events"
            out.set(
                "exclude_seen", False, f"{share:.0%} of the sampled {kind} repeat a user's item"
            )
    return out


def _name_columns(sample: Sample, ids: list[str], time: Column | None = None) -> None:
    """In a file with no header, the first columns other than the time are taken for the ids."""
    for column, name in zip((c for c in sample.unnamed if c is not time), ids, strict=False):
        column.name = name
    if time in sample.unnamed:
        time.name = "timestamp"


def _id_column(table: Sample, in_log: Column | None, usual: str, rest: list[str]) -> Column | None:
    _name_columns(table, [usual])
    return guess.by_name(table.columns, [in_log.name if in_log else usual, usual, "id", *rest])


def _time(out: Draft, log: Sample, time: Column) -> None:
    if form := guess.time_format([time]):
        out.set("time_format", form)
    elif guess.needs_order(time) or not guess.holds_times(time):
        question = f"How to read times like {time.quoted_example}: `time_format` in [events]."
        out.ask("time_format", "%d/%m/%Y %H:%M", question)
    if clock := guess.clock_column(log, time):
        out.undecided.append(
            f"{quote(time.name)} holds days, and the times of day in {quote(clock.name)} are not "
            "used, so a day's events have no order. Name a column that holds both as `time` in "
            "[events]."
        )


def _types(out: Draft, free: list[Column], typed: TypeColumn | None) -> None:
    """The keys of [events] for the `free` columns: those that are not the user, item or time."""
    if typed:
        out.set("type", typed.column.name)
        out.set("types", typed.weights, "each one's worth; 0 is only history, below 0 a dislike")
        if typed.unknown:
            which = f"{', '.join(map(quote, typed.unknown))} in {quote(typed.column.name)}"
            out.undecided.append(f"How much {which} is worth: `types` in [events].")
    unused = [column for column in free if not typed or column is not typed.column]
    kind = guess.by_name(unused, ["status", *guess.KINDS])
    amount = guess.by_name(unused, guess.AMOUNTS)
    if kind and len(kinds := Counter(kind.examples)) > 1:
        common = [value for value, _ in kinds.most_common(5)]
        out.set("# where", {kind.name: common}, "keep only some kinds of event")
    elif amount and any(value.startswith("-") for value in amount.examples):
        question = f"Whether to leave out events with a negative {quote(amount.name)}"
        out.ask("where", {amount.name: {"gt": 0}}, f"{question}: `where` in [events].")
    out.list_unused(unused)


def _attributes(out: Draft, table: Sample, key: Column | None, in_log: Column | None) -> None:
    """The keys of [catalog] or [users]. `in_log` is the events' column with the same ids."""
    is_catalog = isinstance(table.source, Catalog)
    roles_of = guess.item_roles if is_catalog else guess.user_roles
    roles = {column: roles_of(column) for column in table.columns if column is not key}
    types = {c: guess.filter_type(c, roles[c]) for c in roles if "filterable" in roles[c]}
    dated = [c for c in types if types[c] is ColumnType.TIME and guess.needs_order(c)]
    doubts = [column for column in dated if not guess.time_format([column])]
    for column in doubts:  # it would stop the run
        roles[column] = []
        del types[column]

    out.set_column("id", key, table)
    for role, comment in ROLES.items():
        if names := [column.name for column in roles if role in roles[column]]:
            out.set(role, names, comment)
    if types:
        out.set("types", {column.name: kind for column, kind in types.items()})
    for role in ("image", "vector"):
        if names := [column.name for column in roles if role in roles[column]]:
            out.set(f"# {role}", names[0], "optional")
    if doubts:
        question = (
            f"Whether the day or the month comes first in {_names(doubts)}, as in "
            f"{doubts[0].quoted_example}. To filter by it, set `time_format` in [catalog] and "
            "add the column to `filterable`."
        )
        out.ask("time_format", "%d/%m/%Y", question)
    elif form := guess.time_format(dated):
        out.set("time_format", form)
    numbers = [c for c in roles if "numeric" in roles[c] or types.get(c) is ColumnType.NUMBER]
    _decimal(out, table, numbers)
    out.list_unused([column for column in roles if not roles[column]])
    if in_log and key and table.rows < ROWS and not guess.shared_ids(in_log, key):
        noun, what = ("item", "the catalogue") if is_catalog else ("user", "the users' file")
        out.undecided.append(
            f"No {noun} of the events ({in_log.quoted_example}) is in {what} ({key.quoted_example})"
            f". Check `{noun}` in [events] and `id` in {table.source.section}."
        )


def _decimal(out: Draft, table: Sample, numbers: list[Column]) -> None:
    """Write the mark down if the values show one. Another night's may not."""
    profiles = {column.name: column.profile for column in numbers}
    types = dict.fromkeys(profiles, ColumnType.NUMBER)
    marks = {
        each.decimal for each in infer_schema(profiles, types, None, table.semicolons).values()
    }
    patterns = {pattern for found in profiles.values() for pattern in found.patterns}
    if None in marks:
        question = "Whether 1,234 or 1.234 is over a thousand"
        out.ask("decimal", ",", f"{question}: `decimal` in {table.source.section}.")
    elif len(marks) == 1 and patterns & {ValuePattern.POINT, ValuePattern.COMMA}:
        out.set("decimal", marks.pop())


def _names(columns: Iterable[Column]) -> str:
    return ", ".join(quote(column.name) for column in columns)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _toml(key)
