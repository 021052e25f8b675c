"""Serve changed catalogue rows and new events, with no training and no new index.

Readers follow within seconds. It reads FILE, or else the new files of [catalog] changes, and in
both cases the event files that are new or changed. A file of changes has a header, the catalogue's
id column and any of its other columns. A blank cell leaves the value as it is, and a column
"listed" with false withdraws the item. A bad or refused file changes nothing.
"""

import argparse
import json
from typing import TYPE_CHECKING

from twotower.errors import InputError, RefusedError

if TYPE_CHECKING:
    from twotower.steps.update import UpdateOutcome

LAST = object()


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="changed rows, as CSV, Parquet or JSON Lines"
    )
    parser.add_argument(
        "--as-of", metavar="T", help="read the events before this time; default: now"
    )
    parser.add_argument(
        "--force", action="store_true", help="go ahead even if most items are withdrawn or sell out"
    )
    parser.add_argument(
        "--undo",
        nargs="?",
        const=LAST,
        type=int,
        metavar="N",
        help="take back update N, or the last; `twotower status` lists them",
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
        print(*describe(done), sep="\n")
        if due:
            print(f"Run `twotower reembed`, since {due}.")
    if done.failed:
        raise RefusedError(done.refusal, done.version)


def describe(done: "UpdateOutcome") -> list[str]:
    """The lines that say what an update did, unless it was refused. The DAG shows them too."""
    counts = f"{counted(done.items, 'changed item')} and {counted(done.events, 'new event')}"
    what = {
        "updated": f"Update {done.update} serves {counts}",
        "undone": f"Took back {counts} of update {done.update}",
        "unchanged": "Found no new changes or events",
    }[done.outcome]
    lines = [f"{what}. Live: {done.version}."]
    if done.unknown_items:
        lines.append(
            f"The catalogue lacks {done.unknown_items:,} of the items that it names. To add one, "
            "send a row with its description, or with listed = true."
        )
    return lines


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
