"""End a rollback's hold, so that the next night can go live."""

import argparse

from twotower.cli.by_hand import add_reason, tell


def add(parser: argparse.ArgumentParser) -> None:
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.store.releases import resume
    from twotower.store.store import Store

    live = resume(Store(load_config(args.config).store), args.reason).live
    tell(args, live, f"Nothing holds back new towers. Live: {live or 'nothing yet'}")
