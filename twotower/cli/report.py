"""Find a version's report: one HTML page that shows whether to trust it."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

from twotower.errors import InputError, RefusedError


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "version", metavar="VERSION", nargs="?", help="default: the live one, or else the newest"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="save a copy; for an object store, VERSION.html"
    )


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.run import Run
    from twotower.steps.validate import validate
    from twotower.version.store import Store

    config = load_config(args.config)
    store = Store(config.store)
    version = args.version or store.log.live() or max(filter(store.has, store.names()), default="")
    if not version:
        raise InputError(f"{store.location} has no version yet. `twotower run` builds the first.")
    plan = store.manifest(version).plan
    if not store.verdict(version):  # its run was stopped before the gate
        with suppress(RefusedError):
            validate(Run(config, plan))
    path = store.report_path(version)
    if args.out or not store.objects.root:
        path = str((args.out or Path(f"{version}.html")).absolute())
        Path(path).write_bytes(store.report(version))
    print(json.dumps({"version": version, "path": path}) if args.json else path)
