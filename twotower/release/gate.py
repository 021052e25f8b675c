"""The gate: which checks a candidate faces, given what is live.

It asks the candidate through the code that serves requests. To add a check, write a function in
`checks/` and call it from `judge`, or from `input_checks` if it judges the input.
"""

import numpy as np

from twotower.errors import DamagedError
from twotower.evaluation.comparison import Comparison
from twotower.evaluation.list_stats import describe_lists
from twotower.evaluation.metrics import MIN_USERS, standard_error
from twotower.release.checks import quality, vectors
from twotower.release.input_checks import input_checks
from twotower.serving.version import Version, open_version
from twotower.version.manifest import Manifest
from twotower.version.plan import Plan
from twotower.version.quality import Estimate, Quality, Rival, RivalKind, Scores
from twotower.version.store import UNUSABLE, Store
from twotower.version.verdict import Check, Limits, Verdict


def check_integrity(store: Store, version: str) -> None:
    """What no promotion may skip: whole files, finite vectors, towers and index that match."""
    check = vectors.finite(open_version(store, version).vectors)
    if not check.passed:
        raise DamagedError(f"{store.path(version)}: {check.message}. It cannot be served.")


def judge(store: Store, version: str, live: str | None, limits: Limits) -> Verdict:
    # A changed file can be restored, so that raises here, and leaves no verdict behind.
    manifest = store.fetch(version).manifest
    plan, stats = manifest.plan, manifest.stats
    try:
        candidate = open_version(store, version)
        checks = [vectors.finite(candidate.vectors)]
    except DamagedError as error:
        checks = [Check(name="integrity", passed=False, message=str(error))]
    if not checks[0].passed:
        return Verdict(version=version, against=live, limits=limits, checks=checks)

    comparison = Comparison(candidate, stats.prepare)
    lists, k = comparison.lists_of(candidate), comparison.k
    ours, bestsellers = map(comparison.recalls, (lists, comparison.bestseller_lists()))
    checks += [
        vectors.collapsed(candidate.vectors, comparison.bestsellers.event_counts),
        vectors.index_recall(candidate, stats.index),
        quality.against_bestsellers(ours, bestsellers, k),
    ]
    if rank := stats.rank:
        checks.append(Check(name="ranker", passed=rank.shipped or None, message=rank.message))

    live_lists, earlier = None, []
    others = [("bestsellers", RivalKind.BASELINE, bestsellers)]
    opened = _open_live(store, manifest, live)
    if isinstance(opened, Check):
        checks.append(opened)
    else:
        live_lists = comparison.lists_of(opened)
        theirs = comparison.recalls(live_lists)
        others.append((opened.name, RivalKind.LIVE, theirs))
        checks.append(quality.against_live(ours, theirs, k, limits.tolerance))
        earlier = _earlier_nights(store, manifest, opened.name)

    checks += input_checks(store, candidate, live, limits)
    tonight = None
    if len(ours) >= MIN_USERS:
        name = f"recall@{k}"
        rivals = [
            Rival(
                name=rival,
                kind=kind,
                metrics={name: _estimate(recalls)},
                lead={name: _estimate(ours - recalls)},
            )
            for rival, kind, recalls in others
        ]
        scores = Scores(name=version, metrics={name: _estimate(ours)})
        tonight = Quality(as_of=plan.as_of, users=len(ours), ks=[k], ours=scores, rivals=rivals)
        if plan.reembeds is None or plan.reembeds != live:  # the towers are not the live ones
            checks.append(quality.decline(tonight, earlier, limits.tolerance))
    return Verdict(
        version=version,
        against=live,
        limits=limits,
        checks=checks,
        quality=tonight,
        earlier=earlier,
        lists=describe_lists(comparison, lists, live_lists),
    )


def _estimate(values: np.ndarray) -> Estimate:
    return Estimate(value=values.mean(), noise=2 * standard_error(values))


def _open_live(store: Store, candidate: Manifest, live: str | None) -> Version | Check:
    """The live version, or a check that says why the candidate is not compared with it."""
    try:
        if live is None:
            why = "nothing is live to compare with"
        elif store.plan(live).as_of > candidate.plan.as_of:
            why = f"{live} has seen this version's future, so they are not compared"
        elif not _same_types(store.plan(live), candidate.plan):
            # The weights decide which events are held out, so it may have trained on these.
            why = f"{live} has other [events] types, so their recall is not compared"
        else:
            return open_version(store, live)
    except UNUSABLE as error:
        why = f"{live} cannot be opened, so they are not compared: {error}"
    return Check(name="live version", passed=None, message=why)


def _same_types(one: Plan, other: Plan) -> bool:
    ours, theirs = one.spec.towers.events, other.spec.towers.events
    return (ours.type, ours.types) == (theirs.type, theirs.types)


def _earlier_nights(store: Store, candidate: Manifest, live: str) -> list[Quality]:
    """The quality of the nights that led to the live version. A forced decline starts anew."""
    verdict = store.verdict(live)
    if verdict is None:
        return []
    accepted = any(check.name == quality.DECLINE for check in verdict.failed)
    nights = [*([] if accepted else verdict.earlier), *filter(None, [verdict.quality])]
    by_as_of = {night.as_of: night for night in nights}
    return [
        n for n in by_as_of.values() if candidate.plan.as_of - n.as_of <= quality.DECLINE_PERIOD
    ]
