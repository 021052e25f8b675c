"""Make a version live by hand, which also ends a rollback's hold."""

import argparse

from twotower.cli.by_hand import add_reason, print_result


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION")
    parser.add_argument(
        "--force", action="store_true", help="override the gate, though never the integrity checks"
    )
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.pipeline import Pipeline
    from twotower.release.decision import Mode
    from twotower.run import Run
    from twotower.version.store import Store

    config = load_config(args.config)
    run = Run(config, Store(config.store).manifest(args.version).plan)
    pipeline = Pipeline(watch=show_progress)
    outcome = pipeline.release(run, args.reason, Mode.BY_HAND, args.force)
    print_result(args, outcome.version, f"Live: {outcome.version}")
    pipeline.export_live(config)
