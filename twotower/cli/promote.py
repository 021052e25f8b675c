"""Make a version live by hand, which also ends a rollback's hold."""

import argparse

from twotower.cli.by_hand import add_reason, tell


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION")
    parser.add_argument(
        "--force", action="store_true", help="override the gate, though never the integrity checks"
    )
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.pipeline import release
    from twotower.run import Run
    from twotower.store.store import Store

    config = load_config(args.config)
    run = Run(config, Store(config.store).manifest(args.version).plan)
    outcome = release(run, args.reason, by_hand=True, force=args.force, watch=show_progress)
    tell(args, outcome.version, f"Live: {outcome.version}")
