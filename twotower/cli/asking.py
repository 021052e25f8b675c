"""The options of a request, for the commands that make one."""

import argparse
import csv
import json
import pkgutil
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twotower.serving.request import Request


def add_request(parser: argparse.ArgumentParser, k: int) -> None:
    """What applies whoever is asked about. Each option is named for its field of Request."""
    add = parser.add_argument
    add("-k", type=int, default=k, metavar="N", help=f"how many items; default: {k}")
    add("--where", type=_json, metavar="JSON", help='a filter: \'{"price": {"lt": 50}}\'')
    add("--exclude", type=listed, metavar="A,B", help="item ids to leave out")
    add(
        "--exclude-seen",
        action=argparse.BooleanOptionalAction,
        help="leave out the history's items; default: as the version was configured",
    )
    add("--context", type=_json, metavar="JSON", help="values of the user and context columns")
    add("--at", metavar="TIME", help="now; default: the version's as-of")
    add("--exact", action="store_true", help="score every item instead of searching the index")
    add("--no-rank", dest="rank", action="store_false", help="plain retrieval, with no ranker")
    add("--candidates", type=int, metavar="N", help="how many items to rank and choose from")
    add(
        "--max-per",
        type=_cap,
        action="append",
        metavar="COLUMN=N",
        help="at most N items for each value of the column; may be repeated",
    )
    add("--diversity", type=float, metavar="0..1", help="favour items unlike those above them")
    add("--reasons", action="store_true", help="name the history item nearest to each result")
    add("--version", metavar="VERSION", help="default: the live one")
    add_scorer(parser)


def add_scorer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scorer",
        type=_function,
        metavar="MODULE:FUNCTION",
        help="a function of your own that scores the candidates",
    )


def request_from(args: argparse.Namespace) -> "Request":
    from twotower.serving.request import Request

    given: dict[str, Any] = vars(args) | {"max_per": dict(args.max_per or ())}
    names = [field.name for field in fields(Request)]
    return Request(**{name: given[name] for name in names if given.get(name) is not None})


def listed(text: str) -> list[str]:
    """One line of CSV, so an id with a comma goes in double quotes."""
    try:
        return [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not one line like A,B") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f'{text!r:.60} is not JSON, like \'{{"region": "EU", "in_stock": true}}\''
        ) from None


def _cap(text: str) -> tuple[str, int]:
    column, _, most = text.rpartition("=")
    if not column or not most.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not like brand=2")
    return column, int(most)


def _function(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot import {name}: {error}") from None
