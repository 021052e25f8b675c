"""Show the live version, the others, and the release log."""

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twotower.store.log import Entry
    from twotower.version.store import Store


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log", type=int, default=10, metavar="N", help="show the last N log entries; default: 10"
    )


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.release.decision import ON_HOLD
    from twotower.version.store import Store

    store = Store(load_config(args.config).store)
    head, entries = store.log.head(), store.log.tail(args.log)
    # The log's own versions are listed even if their folders are gone, so that the loss shows.
    names = {*filter(store.has, store.names()), *filter(None, [head.live, *head.targets])}
    versions = [_describe(store, head, name) for name in sorted(names)]
    versions.sort(key=lambda version: (version["as_of"] or "", version["built"] or ""))
    building = sorted(store.runs.under_way() - names)
    if args.json:
        fields = {"number", "action", "at", "by", "reason", "forced", "was", "live"}
        log = [entry.model_dump(mode="json", include=fields) for entry in entries]
        state = {"live": head.live, "held": head.on_hold, "versions": versions}
        print(json.dumps(state | {"unfinished": building, "log": log}))
        return
    print(f"Live: {head.live or 'nothing yet. `twotower run` builds the first version.'}")
    for v in versions:
        if v["version"] == head.live and v["newest_event"]:
            hours = v["event_age_seconds"] / 3600
            print(f"Its newest event: {v['newest_event']}, {hours:,.0f} hours ago")
    if head.on_hold:
        print(f"On hold: {ON_HOLD}.")
    if versions:
        print(f"\n{'VERSION':<29}{'AS OF':<22}{'KIND':<9}{'ITEMS':>11}  STATE")
    for v in versions:
        as_of, items = (v["as_of"] or "")[:20], v["items"] or 0
        print(f"{v['version']:<29}{as_of:<22}{v['kind'] or '':<9}{items:>11,}  {v['state']}")
    if building:
        print(f"\nUnfinished: {', '.join(building)}")
    if entries:
        print("\nLog, in UTC:", *map(_line, entries), sep="\n")


def _describe(store: "Store", head: "Entry", name: str) -> dict[str, Any]:
    from twotower.errors import TwoTowerError
    from twotower.times import from_micros, iso, now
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
        "event_age_seconds": round((now() - newest_event).total_seconds()),
        "state": state,
    }


def _line(entry: "Entry") -> str:
    moved = f" {entry.was or 'nothing'} -> {entry.live}" if entry.was != entry.live else ""
    action = f"{entry.action}{' (forced)' if entry.forced else ''}{moved}"
    return (
        f"{entry.number:>4}  {entry.at:%Y-%m-%d %H:%M:%S}  {action}, by {entry.by}: {entry.reason}"
    )
