"""Ask the live version."""

import argparse
import json
import logging
from typing import TYPE_CHECKING

from twotower.cli.asking import add_request, listed, request_from

if TYPE_CHECKING:
    from twotower.serving.request import Reason, Result
    from twotower.serving.version import Version

log = logging.getLogger("twotower")
WIDTH = 50


def add(parser: argparse.ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group(required=True).add_argument
    who("--user", dest="user_id", metavar="ID", help="a user's history as of the build")
    who("--history", type=listed, metavar="A,B", help="item ids, oldest first")
    who("--similar-to", metavar="ID", help="the items most like this one")
    parser.add_argument("--times", type=listed, metavar="T,U", help="the history's times")
    add_request(parser, k=10)


def main(args: argparse.Namespace) -> None:
    from twotower import Retriever
    from twotower.config import load_config

    config, request = load_config(args.config), request_from(args)
    with Retriever(config.store, args.version) as retriever:
        version = retriever.current
    [result] = version.recommend_batch([request])
    if result.unknown_user:
        log.warning("There is no user %r, so this is the list for a new one.", args.user_id)
    if unknown := result.unknown_items:
        log.warning("Unknown items, skipped: %.200s", ", ".join(map(repr, unknown)))
    print(json.dumps(result.as_dict()) if args.json else _table(result, _titles(version, result)))


def _titles(version: "Version", result: "Result") -> dict[str, str]:
    from twotower.steps.held_out import titles

    ids = [*result.item_ids, *(reason.item_id for reason in result.reasons or () if reason)]
    return {item: _short(title) for item, title in titles(version, ids).items()}


def _table(result: "Result", titles: dict[str, str]) -> str:
    columns = {
        "#": [str(place + 1) for place in range(len(result.item_ids))],
        "SCORE": [f"{score:.3f}" for score in result.scores],
        "ITEM": result.item_ids,
        "TITLE": [titles.get(item, "") for item in result.item_ids],
        "LIKE": [_because(reason, titles) for reason in result.reasons or ()],
    }
    padded = []
    for name, cells in columns.items():
        if any(cells):
            texts = [name, *map(_printable, cells)]
            width, pad = max(map(len, texts)), str.rjust if name in ("#", "SCORE") else str.ljust
            padded.append([pad(text, width) for text in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([f"Version {result.version}", *(lines or ["No item qualifies."])])


def _because(reason: "Reason | None", titles: dict[str, str]) -> str:
    if not reason:
        return ""
    shared = ", ".join(value for values in reason.shared.values() for value in values)
    return titles.get(reason.item_id, reason.item_id) + (f" ({_short(shared)})" if shared else "")


def _short(text: str) -> str:
    return text if len(text) <= WIDTH else f"{text[: WIDTH - 3]}..."


def _printable(text: str) -> str:
    """A title must not break the table's lines or send commands to the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
