"""Replay nights of a real log through the gate, in one Spark session, and count the outcomes.

The project's store should be empty, or hold only older nights.
"""

import argparse
from collections import Counter
from datetime import timedelta

from twotower.config import load_config
from twotower.pipeline import Pipeline
from twotower.release.decision import Mode
from twotower.run import Run
from twotower.steps.plan import plan_night
from twotower.times import parse_as_of
from twotower.version.quality import Quality


def _recalls(quality: Quality) -> str:
    metric = f"recall@{quality.ks[-1]}"
    ours = f"{metric} {quality.ours.metrics[metric].value:.3f}"
    rival = quality.best_baseline
    return f"{ours}, {rival.name} {rival.metrics[metric].value:.3f}" if rival else ours


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("config")
    parser.add_argument("first", type=parse_as_of, help="the first night's as-of")
    parser.add_argument("--nights", type=int, default=31)
    args = parser.parse_args()
    config, outcomes = load_config(args.config), Counter[str]()
    for night in range(args.nights):
        run = Run(config, plan_night(config, args.first + timedelta(days=night)))
        outcome = Pipeline().deploy(run, "a replay", Mode.AUTOMATIC)
        outcomes[outcome.outcome] += 1
        verdict = run.store.verdict(outcome.version)
        recall = _recalls(verdict.quality) if verdict and verdict.quality else ""
        start = "warm" if run.plan.warm_start else "fresh"
        print(f"{run.plan.as_of:%a %F}", start, outcome.outcome, recall, outcome.reason, flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
