"""What the commands that move the live version share."""

import argparse
import json


def add_reason(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reason", default="by hand", metavar="TEXT", help="why, for the log")


def print_result(args: argparse.Namespace, live: str | None, text: str, **more: object) -> None:
    print(json.dumps({"live": live, **more}) if args.json else text)
