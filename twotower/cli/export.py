"""Write every user's top k, or every item's vector, to a new folder of Parquet."""

import argparse
import json
from pathlib import Path

from twotower.cli.asking import add_request, request_from
from twotower.errors import InputError


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="a path or URL; it stays until you delete it")
    parser.add_argument("--vectors", action="store_true", help="the items' vectors instead")
    add_request(parser, k=100)


def main(args: argparse.Namespace) -> None:
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.config.section import resolve
    from twotower.run import Run
    from twotower.serving.request import Request
    from twotower.steps.export import export_lists, export_vectors
    from twotower.store.folder import Folder
    from twotower.store.store import Store

    config, request = load_config(args.config), request_from(args)
    if args.vectors and request != Request(k=100, max_per={}):
        raise InputError("--vectors writes every item. Leave out the options of a request.")
    try:
        target = Folder(resolve(args.folder, Path()))
    except ValueError as error:
        raise InputError(f"The folder to export to: {error}.") from None
    store = Store(config.store)
    version = args.version or store.live()
    run = Run(config, store.manifest(version).plan)
    with show_progress("export"):
        facts = export_vectors(run, target) if args.vectors else export_lists(run, target, request)
    if args.json:
        print(json.dumps(facts | {"path": target.url}))
    elif args.vectors:
        print(f"Wrote {facts['items']:,} items' vectors from {version} to {target.url}")
    else:
        print(f"Wrote {facts['users']:,} users' top {args.k:,} from {version} to {target.url}")
