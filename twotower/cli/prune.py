"""Delete old versions, exports and working files that nothing needs."""

import argparse
from dataclasses import asdict

from twotower.cli.by_hand import print_result


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only list what would go")


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.steps.prune import prune
    from twotower.version.store import Store

    config = load_config(args.config)
    gone = prune(config, dry_run=args.dry_run)
    verb = "Would delete" if args.dry_run else "Deleted"
    lines = [f"{verb} version {name}" for name in gone.versions]
    lines += [f"{verb} the export of {name}" for name in gone.exports]
    lines += [f"{verb} the working files of {name}" for name in gone.workdirs]
    print_result(
        args,
        Store(config.store).log.live(),
        "\n".join(lines) or "Nothing to prune.",
        **asdict(gone),
    )
