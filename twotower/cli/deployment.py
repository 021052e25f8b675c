"""Run a planned build in this process, with progress on the way and a summary at the end."""

import argparse
import json
import logging
from collections.abc import Iterator

from twotower.cli.figures import as_json
from twotower.cli.progress import show_progress
from twotower.config import Config
from twotower.errors import RefusedError
from twotower.pipeline import Pipeline
from twotower.release.decision import ON_HOLD, Mode
from twotower.run import Run
from twotower.steps.promote import Outcome
from twotower.tables.names import quote
from twotower.times import iso
from twotower.version.plan import Plan
from twotower.version.quality import Standing
from twotower.version.store import Store
from twotower.version.verdict import Verdict

log = logging.getLogger("twotower")
NAMED_GUESTS = 5


def deploy_and_report(args: argparse.Namespace, config: Config, plan: Plan) -> None:
    run = Run(config, plan)
    command = "run" if plan.kind == "nightly" else "reembed"
    log.info("Version %s, as of %s", plan.version, iso(plan.as_of))
    mode = Mode.BUILD_ONLY if args.no_promote else Mode.AUTOMATIC
    outcome = Pipeline(watch=show_progress).deploy(run, f"twotower {command}", mode)
    lines = summary(run.store, outcome)
    if args.json:
        log.info("%s", lines)
        fields = {"version": outcome.version, "outcome": outcome.outcome}
        print(json.dumps(fields | _figures(run.store.verdict(outcome.version))))
    else:
        print(lines)
    if outcome.outcome == "refused":
        raise RefusedError(outcome.reason, outcome.version)


def summary(store: Store, outcome: Outcome) -> str:
    manifest, verdict = store.manifest(outcome.version), store.verdict(outcome.version)
    stats, head = manifest.stats.prepare, store.log.head()
    sizes = f"{stats.catalog.items:,} items, {stats.users:,} users, {stats.events.count:,} events"
    left_out = ", ".join(f"{n:,} ({why})" for why, n in stats.events.left_out.items() if n)
    rows = {"built from": sizes, "left out": f"rows of events: {left_out}" if left_out else "none"}
    if unnamed := stats.events.unnamed_types:
        types = ", ".join(f"{quote(name)} ({count:,})" for name, count in unnamed.items())
        rows["other types"] = f"left out, since [events] types does not name them: {types}"
    if guests := stats.events.guests:
        named = ", ".join(f'"{guest}"' for guest in guests[:NAMED_GUESTS])
        more = f" and {len(guests) - NAMED_GUESTS} more" if len(guests) > NAMED_GUESTS else ""
        rows["guests"] = f"not taken for one person: {named}{more}. [events] guests overrides this."
    if verdict:
        labels = {"best baseline": "baseline", "ranker": "ranker"}
        labels |= {"live version": "live version"} if verdict.against else {}
        rows |= {labels[c.name]: c.message for c in verdict.checks if c.name in labels}
        rows["report"] = store.report_path(outcome.version)
    rows["live"] = head.live or "nothing"
    if head.on_hold and outcome.reason != ON_HOLD:
        rows["note"] = ON_HOLD
    why = f": {outcome.reason}" if outcome.reason and outcome.outcome != "refused" else ""
    table = "".join(f"\n  {name:<13}{text}" for name, text in rows.items())
    first_line = f"{outcome.outcome.capitalize()} {outcome.version}{why}"
    if verdict and (warnings := list(_warnings(verdict))):
        first_line = ". ".join([first_line, *warnings]) + "."
    return first_line + table


def _warnings(verdict: Verdict) -> Iterator[str]:
    """For the first line, which may be all that is read."""
    if quality := verdict.quality:
        best, live = quality.best_baseline, quality.live
        rivals = {f'the best baseline, "{best.name}"': best, "the version that was live": live}
        if ahead := [name for name, r in rivals.items() if r and r.standing is Standing.WORSE]:
            yield f"It is worse than {', and than '.join(ahead)}"
    else:
        yield "Its quality was not measured"
    if verdict.lost_ranker:
        yield "It lacks the ranker of the version that was live"


def _figures(verdict: Verdict | None) -> dict[str, object]:
    quality = verdict and verdict.quality
    checks = {check.name: check.passed for check in verdict.checks} if verdict else {}
    return {"quality": as_json(quality) if quality else None, "checks": checks}
