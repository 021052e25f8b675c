"""Say what re-encoding the whole catalogue would take, and the index's memory.

It times a sample on the configured Spark master, and changes nothing.
"""

import argparse
import json
import math
from dataclasses import asdict


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--price-per-hour", type=price, metavar="X", help="of all the machines")
    parser.add_argument("--price-per-million-tokens", type=price, metavar="X")


def price(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def main(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from twotower.cli.progress import show_progress
    from twotower.config import load_config

    config = load_config(args.config)
    with show_progress("estimate"):
        from twotower.estimate import estimate

        found = estimate(config)
    hourly, by_token, cost = args.price_per_hour, args.price_per_million_tokens, None
    if hourly is not None or by_token is not None:
        cost = (hourly or 0) * found.seconds / 3600 + (by_token or 0) * found.tokens / 1e6
    if args.json:
        print(json.dumps(asdict(found) | ({} if cost is None else {"cost": cost})))
        return
    parts = ", ".join(f"{name} {s:,.0f} s" for name, s in found.seconds_by_part.items())
    unit = f"of {found.tokenizer}" if found.tokenizer else "words; no text encoder is set"
    index, vectors = (tqdm.format_sizeof(n, "B") for n in (found.index_bytes, found.vector_bytes))
    rows = {
        "tokens": f"{found.tokens:,} ({unit})",
        "time": f"{tqdm.format_interval(found.seconds)} on {found.cores} cores ({parts})",
        "cost": "give a price; see --help" if cost is None else f"{cost:,.4g}",
        "index": f"{index} ({found.index}, {found.dim} dimensions), and {vectors} of vectors",
    }
    print(
        f"Re-encoding {found.items:,} items:",
        *(f"  {n:<8}{t}" for n, t in rows.items()),
        sep="\n",
    )
