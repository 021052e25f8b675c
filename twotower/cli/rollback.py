"""Go back to the version before the live one, and hold back new towers."""

import argparse

from twotower.cli.by_hand import add_reason, tell


def add(parser: argparse.ArgumentParser) -> None:
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.store.releases import HELD, rollback
    from twotower.store.store import Store

    entry = rollback(Store(load_config(args.config).store), args.reason)
    tell(args, entry.live, f"Live: {entry.live}, in place of {entry.was}.\nNote: {HELD}.")
