"""Look at your files and write a first twotower.toml.

It reads the first rows of each, says what it could not decide, and never overwrites a config.
"""

import argparse
import json
import os
from pathlib import Path


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("events", metavar="EVENTS", help="a file, folder or glob")
    parser.add_argument("catalog", metavar="CATALOG", nargs="?", help="default: the events' items")
    parser.add_argument("users", metavar="USERS", nargs="?", help="one row for each user")
    parser.add_argument("--users", dest="users_option", metavar="USERS", help="with no CATALOG")
    for source in ("events", "catalog", "users"):
        parser.add_argument(
            f"--{source}-encoding", default="utf-8", metavar="NAME", help="default: utf-8"
        )


def main(args: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from twotower.config import explain
    from twotower.config.inputs import Catalog, Events, Users
    from twotower.errors import InputError
    from twotower.tables.formats.text import WrongEncodingError
    from twotower.tables.init.draft import draft

    file = Path(args.config or os.environ.get("TWOTOWER_CONFIG") or "twotower.toml")
    if os.path.lexists(file):
        raise InputError(f"{file} exists already.\nEdit it, or name a new file with --config.")
    if args.users and args.users_option:
        raise InputError("USERS is given twice.\nGive it as the third argument or with --users.")
    try:
        events = Events(path=args.events, encoding=args.events_encoding)
        catalog = (
            Catalog(path=args.catalog, encoding=args.catalog_encoding) if args.catalog else None
        )
        users_path = args.users or args.users_option
        users = Users(path=users_path, encoding=args.users_encoding) if users_path else None
        config = draft(events, catalog, users, file.parent.resolve())
    except ValidationError as error:
        raise InputError(explain(error.errors()[0])) from None
    except WrongEncodingError as error:
        raise InputError(
            f"{error}\nFor `twotower init`, pass it as --events-encoding, --catalog-encoding or "
            "--users-encoding."
        ) from None
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8") as stream:
        stream.write(config.text)
    if args.json:
        print(json.dumps({"config": str(file.absolute()), "undecided": config.undecided}))
        return
    print(f"Wrote {file}:\n\n{config.text}")
    if config.undecided:
        print("Left for you to decide:", *config.undecided, sep="\n- ", end="\n\n")
    print("Next: twotower run" + (f" --config {file}" if args.config else ""))
