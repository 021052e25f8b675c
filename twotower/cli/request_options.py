"""A request's options as flags, for the commands that make a request. `Request` declares them."""

import argparse
import csv
import json
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from twotower.serving.request import OPTIONS, Request, ValueKind, request_of


def add_options(parser: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        option = OPTIONS[name]
        flag = option.flag or "--" + name.replace("_", "-")
        parser.add_argument(flag, dest=name, help=option.help, **_ARGUMENTS[option.kind])
        if option.kind is ValueKind.FLAG_OR_TYPES:  # a flag with a value could swallow a folder
            parser.add_argument(
                f"{flag}-types", dest=name, type=_list, metavar="A,B", help=f"{flag} by type."
            )


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", metavar="VERSION", help="Ask this one, not the live one.")


def request_from(args: argparse.Namespace) -> Request:
    given = {name: value for name in OPTIONS if (value := getattr(args, name, None)) is not None}
    caps = {name: dict(given[name]) for name in given if OPTIONS[name].kind is ValueKind.CAPS}
    return request_of(given | caps)


def _list(text: str) -> list[str]:
    """One line of CSV, so an id with a comma goes in double quotes."""
    try:
        return [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not one line like A,B") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError(
            f'{text!r:.60} is not JSON, like \'{{"region": "EU", "in_stock": true}}\''
        ) from None


def _cap(text: str) -> tuple[str, int]:
    column, _, most = text.rpartition("=")
    if not column or not most.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not like brand=2")
    return column, int(most)


def function(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot import {name}: {error}") from None


_ARGUMENTS: dict[ValueKind, dict[str, Any]] = {
    ValueKind.ID: {"metavar": "ID"},
    ValueKind.IDS: {"type": _list, "metavar": "A,B"},
    ValueKind.ID_SET: {"type": _list, "metavar": "A,B"},
    ValueKind.TIME: {"metavar": "TIME"},
    ValueKind.TIMES: {"type": _list, "metavar": "T,U"},
    ValueKind.TYPES: {"type": _list, "metavar": "A,B"},
    ValueKind.FLAG_OR_TYPES: {"action": argparse.BooleanOptionalAction},
    ValueKind.COUNT: {"type": int, "metavar": "N"},
    ValueKind.POSITIVE: {"type": int, "metavar": "N"},
    ValueKind.SHARE: {"type": float, "metavar": "0..1"},
    ValueKind.FLAG: {"action": argparse.BooleanOptionalAction},
    ValueKind.COLUMNS: {"type": _json, "metavar": "JSON"},
    ValueKind.CAPS: {"type": _cap, "action": "append", "metavar": "COLUMN=N"},
    ValueKind.BOOSTS: {"type": _json, "metavar": "JSON"},
    ValueKind.FUNCTION: {"type": function, "metavar": "MODULE:FUNCTION"},
}
