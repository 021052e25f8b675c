"""Run a planned build in this process, with progress on the way and a summary at the end."""

import argparse
import json
import logging

from twotower.cli.progress import show_progress
from twotower.config import Config
from twotower.errors import RefusedError
from twotower.pipeline import deploy
from twotower.run import Run
from twotower.steps.promote import Outcome
from twotower.store.records import Plan
from twotower.store.releases import HELD
from twotower.store.store import Store
from twotower.times import iso

log = logging.getLogger("twotower")


def deploy_and_tell(args: argparse.Namespace, config: Config, plan: Plan) -> None:
    run = Run(config, plan)
    command = "run" if plan.kind == "nightly" else "reembed"
    log.info("Version %s, as of %s", plan.version, iso(plan.as_of))
    outcome = deploy(run, not args.no_promote, f"twotower {command}", show_progress)
    lines = summary(run.store, outcome)
    if args.json:
        log.info("%s", lines)
        print(json.dumps({"version": outcome.version, "outcome": outcome.outcome}))
    else:
        print(lines)
    if outcome.outcome == "refused":
        raise RefusedError(outcome.reason, outcome.version)


def summary(store: Store, outcome: Outcome) -> str:
    manifest, verdict = store.manifest(outcome.version), store.verdict(outcome.version)
    facts, head = manifest.facts["prepare"], store.log.head()
    sizes = ", ".join(f"{facts[name]:,} {name}" for name in ("items", "users", "events"))
    left_out = ", ".join(f"{n:,} ({why})" for why, n in facts["left_out"].items() if n)
    rows = {"built from": sizes, "left out": f"rows of events: {left_out}" if left_out else "none"}
    if verdict:
        shown = ["bestsellers", "ranker", *(["live version"] if verdict.against else [])]
        rows |= {check.name: check.message for check in verdict.checks if check.name in shown}
        rows["report"] = store.report_path(outcome.version)
    rows["live"] = head.live or "nothing"
    if head.held and outcome.reason != HELD:
        rows["note"] = HELD
    why = f": {outcome.reason}" if outcome.reason and outcome.outcome != "refused" else ""
    table = "".join(f"\n  {name:<13}{text}" for name, text in rows.items())
    return f"{outcome.outcome.capitalize()} {outcome.version}{why}{table}"
