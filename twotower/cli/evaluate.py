"""Score a config on your own log, beside baselines, other configs and your present system.

It hides the log's last days, builds on the rest in a scratch folder, and counts how many of the
hidden events each list foresaw. Your store, workdir and export are not touched.
"""

import argparse
import json
import math
from pathlib import Path

from twotower.cli.figures import OURS, as_json, as_table
from twotower.errors import InputError
from twotower.times import iso, parse_as_of
from twotower.version.quality import Evaluation, RivalKind

HEADLINE = ["recall@10", "ndcg@10", "recall@20", "recall@100", "ndcg@100"]
BRIEF = ["recall@10", "ndcg@10", "recall@100"]


def add(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option(
        "--days",
        type=float,
        metavar="N",
        help="how many days to hide; default: a tenth of the log, and at most 14",
    )
    option("--as-of", metavar="T", help="end the log before this ISO date or time; default: now")
    option(
        "--compare",
        action="extend",
        nargs="+",
        default=[],
        metavar="CONFIG",
        help="other configs to build and score on the same hidden events",
    )
    option(
        "--lists",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="another system's lists: user_id, item_id and optionally rank or score",
    )
    option(
        "--out",
        type=Path,
        default=Path("evaluation.html"),
        metavar="FILE",
        help="where to write the page; default: evaluation.html",
    )
    option(
        "--scratch",
        metavar="FOLDER",
        help="where to build, which a cluster must reach; default: the temporary folder",
    )


def main(args: argparse.Namespace) -> None:
    from twotower.backtest import backtest
    from twotower.cli.progress import show_progress
    from twotower.config import load_config
    from twotower.pipeline import Pipeline
    from twotower.report import evaluation_page

    if args.days is not None and not 0 < args.days < math.inf:
        raise InputError(f"--days: found {args.days:g}. Give a number over 0, such as 14 or 0.5.")
    page = args.out.absolute()
    if page.is_dir() or not page.parent.is_dir():  # now, and not after the training
        raise InputError(f"--out: {page} cannot be written. Name a file in a folder that exists.")
    evaluation = backtest(
        load_config(args.config),
        others={name: load_config(name) for name in args.compare},
        list_files=list(dict.fromkeys(args.lists)),
        days=args.days,
        as_of=None if args.as_of is None else parse_as_of(args.as_of),
        scratch=args.scratch,
        pipeline=Pipeline(watch=show_progress),
    )
    print(json.dumps(_fields(evaluation, page)) if args.json else summary(evaluation, page))
    page.write_text(evaluation_page(evaluation), encoding="utf-8")


def _fields(evaluation: Evaluation, page: Path) -> dict[str, object]:
    return (
        as_json(evaluation.overall)
        | {"segments": {segment.name: as_json(segment) for segment in evaluation.segments}}
        | evaluation.model_dump(mode="json", exclude={"overall", "segments"})
        | {"page": str(page)}
    )


def summary(evaluation: Evaluation, page: Path) -> str:
    overall = evaluation.overall
    best = overall.best_baseline
    against = {f'the best baseline, "{best.name}"': best}
    against |= {r.name: r for r in overall.rivals if r.kind is not RivalKind.BASELINE}
    answer = "\n".join(f"{OURS} is {r.standing.in_words} {name}." for name, r in against.items())
    # Lengths under 10 are measured only where they decide: for a tiny catalogue, or short lists.
    shortest = [f"recall@{k}" for k in overall.ks if k < 10]
    parts = [
        answer,
        f"{overall.users:,} users, scored on their events from {iso(evaluation.hidden_from)} on. "
        f"± is a 95% interval.\n{as_table(overall, shortest + HEADLINE)}",
    ]
    for segment in evaluation.segments:
        # The page has every baseline. Here the best one is enough.
        rivals = [segment.best_baseline, *segment.rivals[len(segment.baselines) :]]
        table = as_table(segment.model_copy(update={"rivals": rivals}), shortest + BRIEF)
        title = f"{segment.name.capitalize()}, {segment.users:,} users. {segment.description}"
        parts.append(f"{title}\n{table}")
    parts.append("\n".join([*evaluation.notes, f"The page: {page}"]))
    return "\n\n".join(parts)
