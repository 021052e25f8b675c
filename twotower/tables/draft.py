"""A first twotower.toml for someone's files, with what is left for them to decide."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from twotower.config.inputs import Catalog, Events, Source
from twotower.tables import guess, spelling
from twotower.tables.names import quote
from twotower.tables.sample import ROWS, Sample, take_sample

COMMON_REPEATS = 0.1
ROLES = {
    "text": "the item tower reads the words",
    "categorical": "one label or a list for each item",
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


def draft(events: Events, catalog: Catalog | None, folder: Path) -> Draft:
    """The config for a file in `folder`, from the first rows of each source."""
    out = Draft()
    log = take_sample(events, guess.KNOWN)
    items = take_sample(catalog, guess.KNOWN) if catalog else None
    found = _event_columns(log)
    key = _catalog_key(items, found["item"]) if items else None
    if items and key and not found["item"]:
        free = [name for name in log.columns if name not in found.values()]
        found["item"] = next((n for n in free if guess.shared_ids(log, n, items, key) > 0.9), None)
    out.set("store", "store", "where versions are kept: a folder or an object-store URL")
    out.start(events, folder)
    _events(out, log, found)
    if catalog and items:
        out.start(catalog, folder)
        _catalog(out, items, key)
        item = found["item"]
        is_whole = len(next(iter(items.columns.values()))) < ROWS
        if item and key and is_whole and not guess.shared_ids(log, item, items, key):
            out.undecided.append(
                f"No item of the events ({_example(log, item)}) is in the catalogue "
                f"({_example(items, key)}). Check `item` in [events] and `id` in [catalog]."
            )
    else:
        out.lines += ["", "# With no [catalog], the items are those of the events."]
    user, item, time = found.values()
    share = guess.repeat_share(log, user, item, time) if user and item and time else 0
    if share >= COMMON_REPEATS:
        out.lines += ["", "[serve]"]
        out.set("exclude_seen", False, f"{share:.0%} of the sampled events repeat a user's item")
    return out


def _event_columns(log: Sample) -> dict[str, str | None]:
    time = guess.time_column(log)
    user, item = guess.by_name(log, guess.USER), guess.by_name(log, guess.ITEM)
    if log.unnamed:
        user, item, *_ = [*(name for name in log.unnamed if name != time), None, None]
    return {"user": user, "item": item, "time": time}


def _catalog_key(items: Sample, item: str | None) -> str | None:
    if items.unnamed:
        return items.unnamed[0]
    return guess.by_name(items, [item or "item_id", "item_id", "id", *guess.ITEM])


def _events(out: Draft, log: Sample, found: dict[str, str | None]) -> None:
    if log.unnamed:
        defaults = {name: str(Events.model_fields[role].default) for role, name in found.items()}
        _name_columns(out, "[events]", log, defaults)
    for role, name in found.items():
        if not name:
            _ask_column(out, role, "[events]", log)
        elif name not in log.unnamed:
            out.set(role, name)
    if (time := found["time"]) and not (
        guess.holds_times(log, time) and guess.order_is_clear(log, time)
    ):
        question = f"How to read times like {_example(log, time)}: `time_format` in [events]."
        out.ask("time_format", "%d/%m/%Y %H:%M", question)
    if time and (clock := guess.clock_column(log, time)):
        out.undecided.append(
            f"{quote(time)} holds days, and the times of day in {quote(clock)} are not used, so a "
            "day's events have no order. Name a column that holds both as `time` in [events]."
        )
    if (kind := guess.by_name(log, guess.KINDS)) and len(kinds := Counter(log.values(kind))) > 1:
        common = [value for value, _ in kinds.most_common(5)]
        out.set("# where", {kind: common}, "keep only some kinds of event")
    elif (amount := guess.by_name(log, guess.AMOUNTS)) and any(
        value.startswith("-") for value in log.values(amount)
    ):
        question = (
            f"Whether to leave out events with a negative {quote(amount)}: `where` in [events]."
        )
        out.ask("where", {amount: {"gt": 0}}, question)


def _catalog(out: Draft, items: Sample, key: str | None) -> None:
    roles = {name: guess.roles_of(items, name) for name in items.columns if name != key}
    times = [name for name in roles if roles[name] == ["filterable"]]
    doubts = [name for name in times if not guess.order_is_clear(items, name)]
    roles |= {name: [] for name in doubts}
    if items.unnamed:
        _name_columns(out, "[catalog]", items, {key: "item_id"})
    elif key:
        out.set("id", key)
    else:
        _ask_column(out, "id", "[catalog]", items)
    for role, comment in ROLES.items():
        if names := [name for name in roles if role in roles[name]]:
            out.set(role, names, comment)
    for role in ("image", "vector"):
        if names := [name for name in roles if role in roles[name]]:
            out.set(f"# {role}", names[0], "optional")
    if doubts:
        question = (
            f"Whether the day or the month comes first in {', '.join(map(quote, doubts))}, as in "
            f"{_example(items, doubts[0])}. To filter by it, set `time_format` in [catalog] and "
            "add the column to `filterable`."
        )
        out.ask("time_format", "%d/%m/%Y", question)
    seen = [items.seen(name) for name in roles if {"numeric", "filterable"} & {*roles[name]}]
    overall = sum(seen, Counter[str]())
    numbers = [each for each in seen if spelling.filter_type(each) == "number"]
    if not all(spelling.decimal_mark(each, overall, items.semicolons) for each in numbers):
        out.ask(
            "decimal", ",", "Whether 1,234 or 1.234 is over a thousand: `decimal` in [catalog]."
        )
    if unused := [quote(name) for name in roles if not roles[name]]:
        out.lines.append(f"# Not used: {', '.join(unused)}")


def _ask_column(out: Draft, key: str, section: str, sample: Sample) -> None:
    columns = ", ".join(map(quote, sample.columns))
    out.ask(key, "", f"Which column is `{key}` in {section}. There are: {columns}.")


def _name_columns(out: Draft, section: str, sample: Sample, known: dict[str | None, str]) -> None:
    names = [known.get(name, name) for name in sample.unnamed]
    out.set("columns", names, "the file has no header")
    first = ", ".join(
        f"{a} {_example(sample, b)}" for a, b in zip(names, sample.unnamed, strict=True)
    )
    out.undecided.append(f"{section} has no header, so check the guess in `columns`: {first}.")


def _example(sample: Sample, name: str) -> str:
    return quote(next(iter(sample.values(name)), ""))


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _toml(key)
