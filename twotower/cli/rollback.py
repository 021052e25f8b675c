"""Go back to the version before the live one, and hold back new towers."""

import argparse

from twotower.cli.by_hand import add_reason, print_result


def add(parser: argparse.ArgumentParser) -> None:
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.pipeline import Pipeline
    from twotower.release.actions import rollback
    from twotower.release.decision import ON_HOLD
    from twotower.report.pages import refresh_pages
    from twotower.version.store import Store

    config = load_config(args.config)
    store = Store(config.store)
    entry = rollback(store, args.reason)
    refresh_pages(store)
    text = f"Live: {entry.live}, in place of {entry.was}.\nNote: {ON_HOLD}."
    if entry.live == entry.was:
        text = f"Ended the canary, and did not go further back. Live: {entry.live}"
    print_result(args, entry.live, text)
    Pipeline(watch=show_progress).export_live(config)
