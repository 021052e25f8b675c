"""Send a steady share of the users to a version that is not live.

While it runs, nights and re-embeds are built and kept, and updates reach both versions. A
promotion, a rollback or --share 0 ends it.
"""

import argparse

from twotower.cli.by_hand import add_reason, print_result


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION")
    parser.add_argument(
        "--share", type=float, required=True, metavar="S", help="of the users, from 0 to 1"
    )
    parser.add_argument(
        "--force", action="store_true", help="override the gate, though never the integrity checks"
    )
    add_reason(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.release.decision import CANARY_RUNS
    from twotower.report.pages import refresh_pages
    from twotower.steps.canary import canary
    from twotower.version.store import Store

    config = load_config(args.config)
    try:
        head = canary(config, args.version, args.share, args.reason, args.force)
    finally:
        refresh_pages(Store(config.store))
    text = f"Live: {head.live}\nCanary: {head.canary or 'none'}"
    text += f"\nNote: {CANARY_RUNS}." if head.canary else ""
    print_result(args, head.live, text, canary=head.canary and head.canary.model_dump())
