"""The migration from store format 1. It happens in memory, as a file is read: no store is changed.

Format 1 described a version by the config that built it, so the names below are that config's.
They are frozen here, whatever the config calls them today.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType, InputColumn, Role, input_columns
from twotower.features.images import image_folder
from twotower.store.checksums import digest
from twotower.tables.values import normalise_labels

Json = dict[str, Any]

RANKER_CONSTANTS = {
    "retrieval_weight": 0.5,
    "windows": {
        "recent_events": 200,
        "seed_items": 50,
        "users_per_seed": 50,
        "neighbours": 200,
        "events_per_neighbour": 200,
        "log_shares": [1 / 256, 1 / 64, 1 / 16, 1 / 4, 1],
    },
}
"""What ranker.json left to the code."""
# A list of numbers was stored as a list of text, so that type does not say what a column holds.
FILTER_TYPES = {
    "string": ColumnType.TEXT,
    "double": ColumnType.NUMBER,
    "boolean": ColumnType.BOOLEAN,
    "timestamp": ColumnType.TIME,
}
NUMERAL = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$"


def manifest(old: Json) -> Json:
    return old | {"plan": plan(old["plan"]), "stats": _stats(old["facts"])}


def plan(old: Json) -> Json:
    catalog, is_reembed = old["settings"]["catalog"] or {}, old["kind"] == "reembed"
    return old | {
        "night": (old["as_of"], old["night_at"]),
        "catalog": {
            "fingerprint": digest(old["inputs"].get("catalog", [])),
            "read_at": old["planned_at"],
            "snapshot": old["catalog_time"] if "{date}" in (catalog.get("path") or "") else None,
        },
        "spec": _spec(old["settings"], old["encoders"]),
        "catalog_base": old["previous"],
        "reembeds": old["parent"] if is_reembed else None,
        "warm_start": None if is_reembed else old["parent"],
    }


def verdict(old: Json) -> Json:
    return old | {
        "limits": old["gate"],
        "lists": old["facts"] or None,
        "quality": old.get("quality") and _quality(old["quality"], old["version"], old["against"]),
        "earlier": [_quality(night, "", "") for night in old.get("earlier", [])],
    }


def _quality(old: Json, version: str, live: str | None) -> Json:
    """One recall, of plain retrieval, with the standard error of its lead over the bestsellers."""
    metric = f"recall@{old['k']}"

    def rival(name: str | None, kind: str, recall: float, noise: float | None) -> Json:
        lead = {metric: {"value": old["recall"] - recall, "noise": noise}}
        return {"name": name, "kind": kind, "metrics": {metric: {"value": recall}}, "lead": lead}

    rivals = [rival("last week's bestsellers", "baseline", old["bestsellers"], 2 * old["noise"])]
    if old.get("live") is not None:
        rivals.append(rival(live, "live", old["live"], None))
    ours = {"name": version, "metrics": {metric: {"value": old["recall"]}}}
    return old | {"ks": [old["k"]], "ours": ours, "rivals": rivals}


def filter_values(values: pa.Array) -> pa.Array:
    """A filter column's distinct values as today's reading would give them, in the same order."""
    if values.type not in (pa.string(), pa.large_string()) or not len(values):
        return values
    if pc.all(pc.match_substring_regex(values, NUMERAL)).as_py():
        numbers = values.cast(pa.float64())
        if len(pc.unique(numbers)) == len(values):
            return numbers
    return normalise_labels(values)


def _spec(settings: Json, revisions: dict[str, str]) -> Json:
    events, model, rank = settings["events"], settings["model"], settings["rank"]
    catalog, users = settings["catalog"] or {}, settings["users"] or {}
    item_roles = Role.TEXT, Role.CATEGORICAL, Role.NUMERIC, Role.IMAGE, Role.VECTOR
    towers = settings["train"] | {
        "events": events,
        "item_columns": _columns(catalog, *item_roles),
        "user_columns": _columns(events, Role.CONTEXT)
        + _columns(users, Role.CATEGORICAL, Role.NUMERIC),
        "encoders": {
            kind: {"model": model[f"{kind}_encoder"], "revision": revision}
            for kind, revision in revisions.items()
        },
        "exclude_seen": settings["serve"]["exclude_seen"],
        "ranker_holdout": rank is not None,
        "dim": model["dim"],
    }
    return {
        "towers": towers,
        "filters": list(dict.fromkeys(catalog.get("filterable", []))),
        "timezone": catalog.get("timezone", "UTC"),
        "exclude_seen": settings["serve"]["exclude_seen"],
        "candidates": rank["candidates"] if rank else 500,
        "decimal": catalog.get("decimal"),
        "encoding": catalog.get("encoding", "utf-8"),
        "image_folder": image_folder(catalog.get("path")) if catalog.get("image") else "",
    }


def _columns(table: Json, *roles: Role) -> list[InputColumn]:
    found = []
    for role in roles:
        names = table.get(role) or []
        found += [InputColumn(role, n) for n in ([names] if isinstance(names, str) else names)]
    return found


def _stats(facts: Json) -> Json:
    old = facts["prepare"]
    events = old | {
        "count": old["events"],
        "on_listed_items": old["events_on_listed"],
    }
    columns = [_column_stats(column, old) for column in input_columns(old["filled"])]
    catalog = {"rows": old["rows"], "items": old["items"], "columns": columns}
    return facts | {"prepare": {"catalog": catalog, "events": events, "users": old["users"]}}


def _column_stats(column: InputColumn, old: Json) -> Json:
    filled = old["filled"][column.stored]
    has_type = column.role is Role.FILTER and filled
    return column._asdict() | {
        "filled_share": filled,
        "type": FILTER_TYPES.get(old["types"][column.stored]) if has_type else None,
    }
