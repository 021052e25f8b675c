"""End a rollback's hold, so that the next night can go live."""

import argparse

from twotower.cli.by_hand import add_reason, print_result


def add(parser: argparse.ArgumentParser) -> None:
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.release.actions import resume
    from twotower.report.pages import refresh_pages
    from twotower.version.store import Store

    store = Store(load_config(args.config).store)
    live = resume(store, args.reason).live
    refresh_pages(store)
    print_result(args, live, f"Nothing holds back new towers. Live: {live or 'nothing yet'}")
