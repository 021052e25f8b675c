"""Write every user's top 100, or every item's vector, to a new folder of Parquet."""

import argparse
import json
from pathlib import Path

from twotower.cli.request_options import add_options, add_version, request_from
from twotower.errors import InputError
from twotower.serving.request import EXPORT_K, EXPORT_OPTIONS, Request


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="A path or URL. It stays until you delete it.")
    parser.add_argument("--vectors", action="store_true", help="Write the items' vectors instead.")
    add_options(parser, EXPORT_OPTIONS)
    add_version(parser)
    parser.set_defaults(k=EXPORT_K)


def main(args: argparse.Namespace) -> None:
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.config.section import resolve
    from twotower.run import Run
    from twotower.steps.export.tables import export_lists, export_vectors
    from twotower.store.folder import Folder
    from twotower.version.store import Store

    config, request = load_config(args.config), request_from(args)
    if args.vectors and request != Request(k=EXPORT_K):
        raise InputError("--vectors writes every item. Leave out the options of a request.")
    try:
        target = Folder(resolve(args.folder, Path()))
    except ValueError as error:
        raise InputError(f"The folder to export to: {error}.") from None
    store = Store(config.store)
    version = args.version or store.live()
    run = Run(config, store.manifest(version).plan)
    with show_progress("export"):
        wrote = export_vectors(run, target) if args.vectors else export_lists(run, target, request)
    if args.json:
        fields = wrote.model_dump(exclude={"written_at"}, exclude_none=True)
        print(json.dumps(fields | {"path": target.url}))
    elif args.vectors:
        print(f"Wrote {wrote.items:,} items' vectors from {version} to {target.url}")
    else:
        print(f"Wrote {wrote.users:,} users' top {args.k:,} from {version} to {target.url}")
