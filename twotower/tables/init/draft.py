"""A first twotower.toml for someone's files, with what is left for them to decide."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from twotower.columns import ColumnType
from twotower.config.inputs import Catalog, Events, Source, Users
from twotower.event_types import EventTypes
from twotower.tables.inference import ValuePattern, infer_schema
from twotower.tables.init import guess
from twotower.tables.init.event_types import TypeColumn, find_types
from twotower.tables.init.sample import ROWS, Sample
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

    def start(self, source: Source, folder: Path) -> None:
        path = Path(source.name)
        near = path.is_absolute() and path.is_relative_to(folder)
        self.lines += ["", source.section]
        self.set("path", str(path.relative_to(folder)) if near else source.name)
        if source.encoding != "utf-8":
            self.set("encoding", source.encoding)


def draft(events: Events, catalog: Catalog | None, users: Users | None, folder: Path) -> Draft:
    """The config for a file in `folder`, from the first rows of each source."""
    out, log = Draft(), Sample(events, guess.KNOWN)
    items = Sample(catalog, guess.KNOWN) if catalog else None
    found = _event_columns(log)
    key = _key_column(items, found["item"], "item_id", guess.ITEM) if items else None
    if items and key and not found["item"]:
        free = [name for name in log.names if name not in found.values()]
        found["item"] = next((n for n in free if guess.shared_ids(log, n, items, key) > 0.9), None)
    user, item, time = found.values()
    out.set("store", "store", "where versions are kept: a folder or an object-store URL")
    out.start(events, folder)
    free = [name for name in log.names if name not in found.values()]
    typed = find_types(log, free)
    _events(out, log, found)
    _types(out, log, free, typed)
    if items:
        out.start(items.source, folder)
        _attributes(out, items, key, "item")
        _check_ids(out, log, item, items, key, "item")
    else:
        out.lines += ["", "# With no [catalog], the items are those of the events."]
    if users:
        people = Sample(users, guess.KNOWN)
        key = _key_column(people, user, "user_id", guess.USER)
        out.start(users, folder)
        _attributes(out, people, key, "user")
        _check_ids(out, log, user, people, key, "user")
    among = _heaviest_events(log, typed) if typed else None
    share = guess.repeat_share(log, user, item, time, among) if user and item and time else 0
    if typed and typed.is_rating:
        out.lines += ["", "[serve]"]
        out.set("exclude_seen", True, "leave out all that a user has rated, with any stars")
    elif share >= COMMON_REPEATS:
        out.lines += ["", "[serve]"]
        events_of = "events of the heaviest type" if typed else "events"
        out.set(
            "exclude_seen", False, f"{share:.0%} of the sampled {events_of} repeat a user's item"
        )
    return out


def _heaviest_events(log: Sample, typed: TypeColumn) -> pa.Array:
    """A purchase after a view is no repeat, so only these count as such."""
    types = EventTypes(typed.weights)
    codes = types.codes(log.text(typed.name).fill_null("").to_pylist())
    return pa.array((codes >= 0) & types.is_heaviest[codes])


def _event_columns(log: Sample) -> dict[str, str | None]:
    time = guess.time_column(log)
    user, item = guess.by_name(log.names, guess.USER), guess.by_name(log.names, guess.ITEM)
    if log.unnamed:
        user, item, *_ = [*(name for name in log.unnamed if name != time), None, None]
    return {"user": user, "item": item, "time": time}


def _key_column(table: Sample, in_events: str | None, usual: str, others: list[str]) -> str | None:
    if table.unnamed:
        return table.unnamed[0]
    return guess.by_name(table.names, [in_events or usual, usual, "id", *others])


def _check_ids(
    out: Draft, log: Sample, name: str | None, table: Sample, key: str | None, noun: str
) -> None:
    if name and key and table.rows < ROWS and not guess.shared_ids(log, name, table, key):
        what = "the catalogue" if noun == "item" else "the users' file"
        out.undecided.append(
            f"No {noun} of the events ({_example(log, name)}) is in {what} ({_example(table, key)})"
            f". Check `{noun}` in [events] and `id` in {table.source.section}."
        )


def _events(out: Draft, log: Sample, found: dict[str, str | None]) -> None:
    if log.unnamed:
        defaults = {name: str(Events.model_fields[role].default) for role, name in found.items()}
        _name_columns(out, log, defaults)
    for role, name in found.items():
        if not name:
            _ask_column(out, role, log)
        elif name not in log.unnamed:
            out.set(role, name)
    if (time := found["time"]) and (form := guess.time_format(log, time)):
        out.set("time_format", form)
    elif time and (guess.date_orders(log, time) or not guess.holds_times(log, time)):
        question = f"How to read times like {_example(log, time)}: `time_format` in [events]."
        out.ask("time_format", "%d/%m/%Y %H:%M", question)
    if time and (clock := guess.clock_column(log, time)):
        out.undecided.append(
            f"{quote(time)} holds days, and the times of day in {quote(clock)} are not used, so a "
            "day's events have no order. Name a column that holds both as `time` in [events]."
        )


def _types(out: Draft, log: Sample, free: list[str], typed: TypeColumn | None) -> None:
    """The keys of [events] for the `free` columns: those that are not the user, item or time."""
    if typed:
        out.set("type", typed.name)
        out.set("types", typed.weights, "each one's worth; 0 is only history, below 0 a dislike")
        if typed.unknown:
            names = ", ".join(map(quote, typed.unknown))
            out.undecided.append(
                f"How much {names} in {quote(typed.name)} is worth: `types` in [events]."
            )
    unused = [name for name in free if not typed or name != typed.name]
    kind, amount = (
        guess.by_name(unused, ["status", *guess.KINDS]),
        guess.by_name(unused, guess.AMOUNTS),
    )
    if kind and len(kinds := Counter(log.examples(kind))) > 1:
        common = [value for value, _ in kinds.most_common(5)]
        out.set("# where", {kind: common}, "keep only some kinds of event")
    elif amount and any(value.startswith("-") for value in log.examples(amount)):
        question = f"Whether to leave out events with a negative {quote(amount)}"
        out.ask("where", {amount: {"gt": 0}}, f"{question}: `where` in [events].")
    if unused:
        out.lines.append(f"# Not used: {', '.join(map(quote, unused))}")


def _attributes(out: Draft, table: Sample, key: str | None, noun: str) -> None:
    """The keys of [catalog] or [users]."""
    if table.unnamed:
        _name_columns(out, table, {key: f"{noun}_id"})
    elif key:
        out.set("id", key)
    else:
        _ask_column(out, "id", table)
    roles = {name: guess.roles_of(table, name) for name in table.names if name != key}
    types = {n: guess.filter_type(table, n, roles[n]) for n in roles if "filterable" in roles[n]}
    if noun == "user":  # nothing filters users, so a yes-or-no column is a label
        labels = [n for n in types if roles[n] == ["filterable"] and types[n] != ColumnType.TIME]
        roles = {n: [r for r in roles[n] if r in Users.model_fields] for n in roles}
        roles, types = roles | {name: ["categorical"] for name in labels}, {}
    ordered = [n for n in types if types[n] is ColumnType.TIME and guess.date_orders(table, n)]
    doubts = [name for name in ordered if not guess.time_format(table, name)]
    roles |= {name: [] for name in doubts}
    for role, comment in ROLES.items():
        if names := [name for name in roles if role in roles[name]]:
            out.set(role, names, comment)
    if types := {name: kind for name, kind in types.items() if name not in doubts}:
        out.set("types", types)
    for role in ("image", "vector"):
        if names := [name for name in roles if role in roles[name]]:
            out.set(f"# {role}", names[0], "optional")
    if doubts:
        question = (
            f"Whether the day or the month comes first in {', '.join(map(quote, doubts))}, as in "
            f"{_example(table, doubts[0])}. To filter by it, set `time_format` in [catalog] and "
            "add the column to `filterable`."
        )
        out.ask("time_format", "%d/%m/%Y", question)
    elif len({order for name in ordered for order in guess.date_orders(table, name)}) == 1:
        out.set("time_format", guess.time_format(table, ordered[0]))
    numbers = [n for n in roles if "numeric" in roles[n] or types.get(n) is ColumnType.NUMBER]
    _decimal(out, table, numbers)
    if unused := [quote(name) for name in roles if not roles[name]]:
        out.lines.append(f"# Not used: {', '.join(unused)}")


def _decimal(out: Draft, table: Sample, names: list[str]) -> None:
    """Write the mark down if the values show one. Another night's may not."""
    profiles = {name: table.profile(name) for name in names}
    types = dict.fromkeys(names, ColumnType.NUMBER)
    schema = infer_schema(profiles, types, None, table.batches[0].semicolons)
    marks = {column.decimal for column in schema.values()}
    patterns = {pattern for found in profiles.values() for pattern in found.patterns}
    if None in marks:
        question = (
            f"Whether 1,234 or 1.234 is over a thousand: `decimal` in {table.source.section}."
        )
        out.ask("decimal", ",", question)
    elif len(marks) == 1 and patterns & {ValuePattern.POINT, ValuePattern.COMMA}:
        out.set("decimal", marks.pop())


def _ask_column(out: Draft, key: str, sample: Sample) -> None:
    columns = ", ".join(map(quote, sample.names))
    out.ask(key, "", f"Which column is `{key}` in {sample.source.section}. There are: {columns}.")


def _name_columns(out: Draft, sample: Sample, known: dict[str | None, str]) -> None:
    names = [known.get(name, name) for name in sample.unnamed]
    out.set("columns", names, "the file has no header")
    out.set("separator", sample.source.separator)
    first = ", ".join(
        f"{a} {_example(sample, b)}" for a, b in zip(names, sample.unnamed, strict=True)
    )
    out.undecided.append(
        f"{sample.source.section} has no header, so check the guess in `columns`: {first}."
    )


def _example(sample: Sample, name: str) -> str:
    return quote(next(iter(sample.examples(name)), ""))


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _toml(key)
