"""Ask the live version."""

import argparse
import json


def add(parser: argparse.ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("--user", metavar="ID", help="a user's history as of the build")
    who.add_argument("--history", metavar="A,B", help="item ids, oldest first")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="how many; default: 10")


def main(args: argparse.Namespace) -> None:
    from twotower import Retriever
    from twotower.config import load_config

    history = args.history and [item.strip() for item in args.history.split(",")]
    retriever = Retriever(load_config(args.config).store)
    result = retriever.recommend(
        history=None if args.user else history or [], user_id=args.user, k=args.k
    )
    if args.json:
        print(json.dumps({n: getattr(result, n) for n in ("version", "item_ids", "scores")}))
    else:
        for item, score in zip(result.item_ids, result.scores, strict=True):
            print(f"{score:8.3f}  {item}")
