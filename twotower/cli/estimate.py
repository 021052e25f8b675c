"""Say what re-encoding the whole catalogue would take, and the index's memory.

It times a sample on the configured Spark master, and changes nothing.
"""

import argparse
import json
import math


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
        from twotower.steps.estimate import estimate

        facts = estimate(config)
    hourly, by_token = args.price_per_hour, args.price_per_million_tokens
    if hourly is not None or by_token is not None:
        facts["cost"] = (hourly or 0) * facts["seconds"] / 3600 + (by_token or 0) * facts[
            "tokens"
        ] / 1e6
    if args.json:
        print(json.dumps(facts))
        return
    parts = ", ".join(f"{name} {s:,.0f} s" for name, s in facts["seconds_by_part"].items())
    unit = f"of {facts['tokenizer']}" if facts["tokenizer"] else "words; no text encoder is set"
    index, vectors = (tqdm.format_sizeof(facts[f"{n}_bytes"], "B") for n in ("index", "vector"))
    rows = {
        "tokens": f"{facts['tokens']:,} ({unit})",
        "time": f"{tqdm.format_interval(facts['seconds'])} on {facts['cores']} cores ({parts})",
        "cost": f"{facts['cost']:,.4g}" if "cost" in facts else "give a price; see --help",
        "index": f"{index} ({facts['index']}, {facts['dim']} dimensions), and {vectors} of vectors",
    }
    print(
        f"Re-encoding {facts['items']:,} items:",
        *(f"  {n:<8}{t}" for n, t in rows.items()),
        sep="\n",
    )
