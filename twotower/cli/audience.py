"""Print the 10 users who are most likely to take an item.

A user is left out if the same --exclude-seen would leave the item out of that user's list.
"""

import argparse
import json

from twotower.cli.request_options import add_options, add_version


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("item_id", metavar="ITEM", help="The item's id. It may have no events.")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="How many users.")
    add_options(parser, ["exclude_seen"])
    add_version(parser)


def main(args: argparse.Namespace) -> None:
    from twotower.config import load_config
    from twotower.serving.retriever import Retriever

    with Retriever(load_config(args.config).store, args.version) as retriever:
        found = retriever.audience(args.item_id, k=args.k, exclude_seen=args.exclude_seen)
    if args.json:
        print(json.dumps(found.as_dict()))
        return
    print(f"Version {found.version}")
    width = len(str(len(found.user_ids)))
    print(f"{'#':>{width}}     SCORE  USER" if found.user_ids else "No user qualifies.")
    for place, (user, score) in enumerate(zip(found.user_ids, found.scores, strict=True), 1):
        print(f"{place:>{width}}  {score:.6f}  {user if user.isprintable() else repr(user)}")
