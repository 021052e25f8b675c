"""Put today's catalogue under the live towers, and release the result."""

import argparse


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-promote", action="store_true", help="build and judge it, but release nothing"
    )


def main(args: argparse.Namespace) -> None:
    from twotower.cli.deployment import deploy_and_report
    from twotower.config import load_config
    from twotower.steps.plan import plan_reembed

    config = load_config(args.config)
    deploy_and_report(args, config, plan_reembed(config))
