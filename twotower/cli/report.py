"""Find a version's report: one HTML page that shows whether it is live, and whether to trust it."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from twotower.errors import InputError, RefusedError

if TYPE_CHECKING:
    from twotower.config import Config
    from twotower.version.store import Store

COPIES = Path("twotower-reports")


def add(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "version", metavar="VERSION", nargs="?", help="default: the live one, or else the newest"
    )
    which.add_argument(
        "--all", action="store_true", help="the index of all versions, with the release log"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help=f"save a copy; for an object store, VERSION.html or with --all the folder {COPIES}",
    )


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.report.pages import refresh_pages
    from twotower.version.reports import INDEX
    from twotower.version.store import Store

    config = load_config(args.config)
    store = Store(config.store)
    version = args.version or store.log.live() or _newest(store)
    if not args.all:
        _judge_if_unjudged(config, store, version)
    # Someone who may only read the store gets a copy, which is right as of now.
    if refresh_pages(store) and store.objects.root and not args.out:
        path = store.reports.path(INDEX if args.all else version)
    elif args.all:
        path = str(_copy_all(store, args.out or COPIES).absolute())
    else:
        path = str(_copy(store, version, args.out or Path(f"{version}.html")).absolute())
    print(json.dumps({"version": version, "path": path}) if args.json else path)


def _newest(store: "Store") -> str:
    if sealed := list(filter(store.has, store.names())):
        return max(sealed)
    raise InputError(f"{store.location} has no version yet. `twotower run` builds the first.")


def _judge_if_unjudged(config: "Config", store: "Store", version: str) -> None:
    """Its run was stopped before the gate."""
    from twotower.run import Run
    from twotower.steps.validate import validate

    plan = store.manifest(version).plan
    if not store.verdict(version):
        with suppress(RefusedError):
            validate(Run(config, plan))


def _copy(store: "Store", version: str, file: Path) -> Path:
    from twotower.report.pages import current_overview, version_page

    if not (row := current_overview(store).rows.get(version)):
        raise InputError(f"Version {version} is being pruned. `twotower status` lists the others.")
    file.write_text(version_page(store, row, is_copy=True), encoding="utf-8")
    return file


def _copy_all(store: "Store", folder: Path) -> Path:
    from twotower.report.pages import current_overview, index_page, version_page
    from twotower.store.disk import make_private_folder
    from twotower.version.reports import INDEX

    overview = current_overview(store)
    make_private_folder(folder.absolute())
    for version, row in overview.rows.items():
        (folder / f"{version}.html").write_text(version_page(store, row), encoding="utf-8")
    index = folder / f"{INDEX}.html"
    index.write_text(index_page(overview), encoding="utf-8")
    return index
