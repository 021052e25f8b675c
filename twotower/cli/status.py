"""Show the live version and how fresh it is, the other versions, the updates and the log."""

import argparse
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from twotower.cli.update import counted
from twotower.errors import TwoTowerError

if TYPE_CHECKING:
    from twotower.store.log import Entry
    from twotower.version.freshness import Freshness
    from twotower.version.store import Store
    from twotower.version.updates import Applied, Update

UPDATES_SHOWN = 5


class UpdatesState(NamedTuple):
    freshness: "Freshness | None"
    """The live version's, if that and the updates can be read."""
    undoable: list["Applied"]
    error: str | None = None


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log", type=int, default=10, metavar="N", help="show the last N log entries; default: 10"
    )


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.release.decision import CANARY_RUNS, ON_HOLD
    from twotower.version.store import Store

    store = Store(load_config(args.config).store)
    head, entries = store.log.head(), store.log.tail(args.log)
    # The log's own versions are listed even if their folders are gone, so that the loss shows.
    names = {*filter(store.has, store.names()), *filter(None, [*head.served, *head.targets])}
    versions = [_describe(store, head, name) for name in sorted(names)]
    versions.sort(key=lambda version: (version["as_of"] or "", version["built"] or ""))
    building = sorted(store.runs.under_way() - names)
    live = next((v for v in versions if v["version"] == head.live and v["as_of"]), None)
    updates = _read_updates(store, head.live if live else None)
    fresh = updates.freshness.as_dict() if updates.freshness else None
    if live and fresh:
        live |= {key: fresh[key] for key in ("newest_event", "event_age_seconds")}
    if args.json:
        fields = {"number", "action", "at", "by", "reason", "forced", "was", "live", "canary"}
        log = [entry.model_dump(mode="json", include=fields) for entry in entries]
        state: dict[str, Any] = {"live": head.live, "held": head.on_hold, "versions": versions}
        state["canary"] = head.canary and head.canary.model_dump()
        since = {
            "freshness": fresh,
            "updates": [each.model_dump(mode="json") for each in updates.undoable],
            "updates_error": updates.error,
        }
        print(json.dumps(state | {"unfinished": building, "log": log} | since))
        return
    print(f"Live: {head.live or 'nothing yet. `twotower run` builds the first version.'}")
    if updates.freshness:
        print(*_freshness_lines(updates.freshness), sep="\n")
    if updates.error:
        print(f"The updates cannot be read: {updates.error}")
    if head.canary:
        print(f"Canary: {head.canary}\nNote: {CANARY_RUNS}.")
    if head.on_hold:
        print(f"On hold: {ON_HOLD}.")
    if versions:
        print(f"\n{'VERSION':<29}{'AS OF':<22}{'KIND':<9}{'ITEMS':>11}  STATE")
    for v in versions:
        as_of, items = (v["as_of"] or "")[:20], v["items"] or 0
        print(f"{v['version']:<29}{as_of:<22}{v['kind'] or '':<9}{items:>11,}  {v['state']}")
    if building:
        print(f"\nUnfinished: {', '.join(building)}")
    if shown := updates.undoable[-UPDATES_SHOWN:]:
        more = f" --json lists all {len(updates.undoable)}." if shown != updates.undoable else ""
        print(f"\nUpdates, in UTC. `twotower update --undo N` takes one back.{more}")
        print(*map(_update_line, shown), sep="\n")
    if entries:
        print("\nLog, in UTC:", *map(_line, entries), sep="\n")


def _read_updates(store: "Store", live: str | None) -> UpdatesState:
    """Every part is verified, since one that is damaged stops readers and later updates."""
    from twotower.version.freshness import current_freshness

    def verified(head: "Update") -> list["Applied"]:
        for part in head.parts:
            store.updates.table(part)
        return head.applied

    try:
        undoable = store.updates.read(verified)
        return UpdatesState(current_freshness(store, live) if live else None, undoable)
    except (TwoTowerError, OSError) as error:
        return UpdatesState(None, [], str(error))


def _freshness_lines(fresh: "Freshness") -> Iterator[str]:
    from twotower.times import iso
    from twotower.version.freshness import age_seconds

    times = {"as-of": fresh.as_of, "newest event": fresh.newest_event, "stock": fresh.stock_as_of}
    for name, moment in times.items():
        if moment:
            yield f"Its {name}: {iso(moment)}, {_ago(age_seconds(moment))}"
    if fresh.update:
        changed = counted(fresh.changed_items, "item")
        yield f"Its update: {fresh.update}, with {changed} changed since the version was planned"
    if fresh.reembed_due:
        yield f"Run `twotower reembed`, since {fresh.reembed_due}."


def _ago(seconds: int) -> str:
    unit, size = ("hour", 3600) if seconds >= 2 * 3600 else ("minute", 60)
    return f"{counted(round(seconds / size), unit)} ago"


def _update_line(update: "Applied") -> str:
    what = f"{counted(update.items, 'changed item')}, {counted(update.events, 'event')}"
    what += " (forced)" if update.forced else ""
    return f"{update.number:>4}  {update.at:%Y-%m-%d %H:%M:%S}  {what}, by {update.by}"


def _describe(store: "Store", head: "Entry", name: str) -> dict[str, Any]:
    from twotower.times import from_micros, iso
    from twotower.version.freshness import age_seconds
    from twotower.version.status import Status, status_of

    row = {"version": name, "path": store.path(name)}
    try:
        manifest = store.manifest(name)
    except TwoTowerError as error:
        unknown = dict.fromkeys(
            ("as_of", "built", "kind", "items", "newest_event", "event_age_seconds")
        )
        return row | unknown | {"state": str(error).partition("\n")[0]}
    verdict = store.verdict(name)
    failed = [check.name for check in verdict.failed] if verdict else []
    # Scripts read these words in the JSON, so they stay as they are.
    state = {
        Status.LIVE: "live",
        Status.CANARY: "canary",
        Status.REPLACED: "rollback target",
        Status.ROLLED_BACK: "rolled back",
        Status.REFUSED: f"refused: {', '.join(failed)}",
        Status.UNRELEASED: "kept",
    }[status_of(name, head, is_refused=bool(failed))]
    newest_event = from_micros(manifest.stats.prepare.events.last_time).replace(microsecond=0)
    return row | {
        "as_of": iso(manifest.plan.as_of),
        "built": iso(manifest.sealed_at),
        "kind": manifest.plan.kind,
        "items": manifest.stats.prepare.catalog.items,
        "newest_event": iso(newest_event),
        "event_age_seconds": age_seconds(newest_event),
        "state": state,
    }


def _line(entry: "Entry") -> str:
    moved = f" {entry.was or 'nothing'} -> {entry.live}" if entry.was != entry.live else ""
    if entry.action == "canary":
        moved = f" {entry.canary or 'ended'}"
    action = f"{entry.action}{' (forced)' if entry.forced else ''}{moved}"
    return (
        f"{entry.number:>4}  {entry.at:%Y-%m-%d %H:%M:%S}  {action}, by {entry.by}: {entry.reason}"
    )
