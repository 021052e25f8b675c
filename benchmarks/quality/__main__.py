"""Measure recommendation quality. Each result is a line of JSON; docs/quality.md explains them."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.quality import audience as audiences
from benchmarks.quality import baselines as simple
from benchmarks.quality.baskets import SETS, compare
from benchmarks.quality.day import one_day
from benchmarks.quality.nights import measure, night, one_night, write_project
from benchmarks.quality.protocols import Split, split
from benchmarks.quality.public import load

CASES = [
    *("movietweetings:time", "online-retail:time", "amazon-beauty:time"),
    *("amazon-beauty:cold", "amazon-toys:cold", "amazon-beauty:last", "amazon-toys:last"),
    *("complete-journey:again", "online-retail:again", "taobao:buy"),
    *("movielens-1m:last", "amazon-beauty-ids:time"),
]
ALS = [(32, 50, 10), (128, 100, 10), (128, 100, 40)]  # factors, regularisation, alpha
DAY = pd.Timedelta(days=1)


def _splits(args: argparse.Namespace) -> Iterator[tuple[str, Split]]:
    for case in args.cases:
        name, protocol = case.split(":")
        yield case, split(*load(args.data, name), protocol)


def ours(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    settings = args.settings.read_text() if args.settings else ""
    for number, (case, held) in enumerate(_splits(args)):
        yield {"case": case} | one_night(scratch / str(number), held, settings)


def logq(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    """The two values that are not the default."""
    for number, (case, held) in enumerate(_splits(args)):
        for value in ("streaming", "none"):
            figures = one_night(scratch / f"{value}{number}", held, f'[train]\nlogq = "{value}"')
            yield {"case": case, "logq": value} | figures


def baselines(args: argparse.Namespace, _: Path) -> Iterator[dict]:
    for case, held in _splits(args):
        if not case.endswith(":cold"):
            for name, rankings in simple.without_a_model(held, case.split(":")[1]).items():
                yield {"case": case, "model": name} | held.score(rankings)
        if case.endswith((":time", ":cold")) and "title" in held.items:
            for columns in (["title"], ["title", "categories", "brand"]):
                rankings = simple.tf_idf(held, columns)
                yield {"case": case, "model": f"tf-idf {columns}"} | held.score(rankings)
        if case.endswith(":time"):
            for settings in ALS:
                rankings = simple.from_peer(held, "als", *settings)[0]
                yield {"case": case, "model": f"als {settings}"} | held.score(rankings)


def sasrec(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    held = split(*load(args.data, "amazon-beauty"), "last")
    yield {"model": "twotower"} | one_night(scratch, held)
    rankings, seconds = simple.from_peer(held, "sasrec", args.epochs)
    yield {"model": f"sasrec, {args.epochs} epochs", "train_seconds": seconds} | held.score(
        rankings
    )


def week(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    """Six warm nights after a fresh one, each beside a fresh twin and scored on the next day."""
    events, items = load(args.data, "movietweetings")
    items, times = items.assign(wanted=True), events.timestamp
    warm, fresh = (
        write_project(scratch / name, Split.of(events, events[:0], items))
        for name in ("warm", "fresh")
    )
    days = pd.date_range(end=times.max().floor("D") - DAY, periods=7)
    night(warm, days[0])
    for day in days[1:]:
        held = Split.of(events[times < day], events[times.between(day, day + DAY, "left")], items)
        for project, options in ((warm, []), (fresh, ["--fresh"])):
            manifest = night(project, day, *options)
            about = {"day": f"{day:%F}", "warm": manifest.stats.train.warm}
            yield about | {"users": len(held.targets)} | measure(project, manifest, held)


def day(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    """A day of news with an update every half hour, against the last half hour's bestsellers."""
    yield from one_day(scratch, load(args.data, "globo-news")[0], pd.Timestamp(args.day, tz="UTC"))


def encoder(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    from benchmarks.quality.encoder import rate, two_nights

    titles = load(args.data, "amazon-beauty")[1].title.dropna().tolist()
    yield rate(titles[:5000])
    yield from two_nights(titles, scratch)


def baskets(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    settings = args.settings.read_text() if args.settings else ""
    for name in SETS if args.cases == CASES else args.cases:
        yield from compare(args.data, name, scratch, settings)


def audience(args: argparse.Namespace, scratch: Path) -> Iterator[dict]:
    settings = args.settings.read_text() if args.settings else ""
    for case in audiences.CASES if args.cases is CASES else args.cases:
        yield from audiences.run(args.data, case, settings, scratch / case.replace(":", "-"))


def main() -> None:
    functions = (ours, baselines, logq, sasrec, week, day, baskets, audience, encoder)
    stages = {stage.__name__: stage for stage in functions}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public files")
    parser.add_argument("stage", choices=stages)
    parser.add_argument("cases", nargs="*", default=CASES, help="SET:PROTOCOL; by default all")
    parser.add_argument("--settings", type=Path, help="more TOML tables, for the stage `ours`")
    parser.add_argument("--epochs", type=int, default=10, help="of SASRec")
    parser.add_argument("--day", default="2017-10-11", help="for the stage `day`")
    args = parser.parse_args()
    with TemporaryDirectory(prefix="twotower-") as scratch:
        for result in stages[args.stage](args, Path(scratch)):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
