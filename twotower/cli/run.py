"""Run the whole night: count, train, embed, index, validate and release."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as-of", metavar="T", help="read events before this ISO date or time; default: now"
    )
    parser.add_argument(
        "--no-promote", action="store_true", help="build and judge it, but release nothing"
    )
    parser.add_argument("--fresh", action="store_true", help="do not start from the live towers")


def main(args: argparse.Namespace) -> None:
    from twotower.cli.deployment import deploy_and_report
    from twotower.config import load_config
    from twotower.steps.plan import plan_night
    from twotower.times import parse_as_of

    config = load_config(args.config)
    as_of = None if args.as_of is None else parse_as_of(args.as_of)
    deploy_and_report(args, config, plan_night(config, as_of, args.fresh))
