"""Serve changed catalogue rows and new events, with no training and no new index.

It reads FILE, or else the new files of [catalog] changes, and the event files that are new or
changed. A file of changes has the id and any other columns. listed = false withdraws an item.
"""

import argparse
import json
from typing import TYPE_CHECKING

from twotower.errors import InputError, RefusedError

if TYPE_CHECKING:
    from twotower.steps.update import UpdateOutcome

LAST = object()


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="Parquet, CSV or JSON Lines")
    parser.add_argument("--as-of", metavar="T", help="read the events before this; default: now")
    parser.add_argument("--force", action="store_true", help="override the checks")
    parser.add_argument(
        "--undo",
        nargs="?",
        const=LAST,
        type=int,
        metavar="N",
        help="take back update N, or the last",
    )


def main(args: argparse.Namespace) -> None:
    from pathlib import Path

    from twotower.config import load_config
    from twotower.config.section import resolve
    from twotower.steps.update import undo, update
    from twotower.times import parse_as_of
    from twotower.version.freshness import current_freshness
    from twotower.version.store import Store

    config = load_config(args.config)
    if args.undo is not None:
        if args.file or args.as_of or args.force:
            raise InputError("--undo reads no input. Leave out FILE, --as-of and --force.")
        done = undo(config, None if args.undo is LAST else args.undo)
    else:
        try:
            file = None if args.file is None else resolve(args.file, Path())
        except ValueError as error:
            raise InputError(f"The file of changes: {error}.") from None
        done = update(config, file, parse_as_of(args.as_of) if args.as_of else None, args.force)
    due = current_freshness(Store(config.store), done.version).reembed_due
    if args.json:
        failed = [check.model_dump(include={"name", "message"}) for check in done.failed]
        print(json.dumps(vars(done) | {"failed": failed, "reembed_due": due}))
    elif not done.failed:
        print(_summary(done) + (f"\nRun `twotower reembed`: {due}." if due else ""))
    if done.failed:
        raise RefusedError(done.refusal, done.version)


def _summary(done: "UpdateOutcome") -> str:
    counts = f"{done.items:,} changed items, {done.events:,} events"
    if done.outcome == "unchanged":
        return f"Nothing new. Live: {done.version}"
    if done.outcome == "undone":
        return f"Took back update {done.update}: {counts}"
    lines = [f"Update {done.update} is live on {done.version}: {counts}"]
    if done.unknown_items:
        lines.append(
            f"It names {done.unknown_items:,} items that are not in the catalogue. They are served "
            "once a row describes them, or has listed = true."
        )
    return "\n".join(lines)
