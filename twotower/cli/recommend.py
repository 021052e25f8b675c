"""Print the live version's top 10 for a user, a history or an item."""

import argparse
import json
import logging
from typing import TYPE_CHECKING

from twotower.cli.request_options import add_options, add_version, request_from
from twotower.errors import InputError
from twotower.serving.request import OPTIONS, QUERY_OPTIONS, Reason, Result

if TYPE_CHECKING:
    from twotower.serving.version import Version

log = logging.getLogger("twotower")
WIDTH = 50


def add(parser: argparse.ArgumentParser) -> None:
    add_options(parser, OPTIONS)
    add_version(parser)
    parser.set_defaults(k=10)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.serving.follower import Follower
    from twotower.version import files
    from twotower.version.store import Store

    if all(getattr(args, name) is None for name in (*QUERY_OPTIONS, "items")):
        raise InputError("Give --user, --history, both, or else --similar-to or --goes-with.")
    store, request = Store(load_config(args.config).store), request_from(args)
    version = Follower(store, args.version or None).served.version_for(request.user_id)
    [result] = version.recommend_batch([request])
    if result.unknown_user:
        log.warning("There is no user %r, so this is the list for a new one.", args.user_id)
    if unknown := result.unknown_items:
        log.warning("Unknown items, skipped: %.200s", ", ".join(map(repr, unknown)))
    if result.shortfall:
        log.warning("Fewer than %d items. %s", request.k, result.shortfall)
    if args.json:
        print(json.dumps(result.as_dict()))
    else:
        store.fetch(version.name, [files.CATALOG])
        print(_table(result, _titles(version, result)))


def _titles(version: "Version", result: Result) -> dict[str, str]:
    ids = [
        *result.item_ids,
        *(reason.item_id for reason in result.reasons or () if reason and reason.item_id),
    ]
    return {item: _short(title) for item, title in version.titles(ids).items()}


def _table(result: Result, titles: dict[str, str]) -> str:
    columns = {
        "#": [str(place + 1) for place in range(len(result.item_ids))],
        "SCORE": [f"{score:.3f}" for score in result.scores],
        "ITEM": result.item_ids,
        "TITLE": [titles.get(item, "") for item in result.item_ids],
        "LIKE": [_because(reason, titles) for reason in result.reasons or ()],
        "BEFORE": [(reason and reason.text) or "" for reason in result.reasons or ()],
    }
    padded = []
    for name, cells in columns.items():
        if any(cells):
            texts = [name, *map(_printable, cells)]
            width, pad = max(map(len, texts)), str.rjust if name in ("#", "SCORE") else str.ljust
            padded.append([pad(text, width) for text in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([f"Version {result.version}", *(lines or ["No item qualifies."])])


def _because(reason: Reason | None, titles: dict[str, str]) -> str:
    if not reason or reason.item_id is None:
        return ""
    shared = ", ".join(value for values in reason.shared.values() for value in values)
    return titles.get(reason.item_id, reason.item_id) + (f" ({_short(shared)})" if shared else "")


def _short(text: str) -> str:
    return text if len(text) <= WIDTH else f"{text[: WIDTH - 3]}..."


def _printable(text: str) -> str:
    """A title must not break the table's lines or send commands to the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
