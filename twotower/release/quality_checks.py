"""Which checks of quality a candidate faces, given what is live and how that came to be live."""

from contextlib import suppress
from typing import NamedTuple

from twotower.evaluation.comparison import Comparison, gate_users
from twotower.evaluation.holdout import HeldOutUser, ListRules, unseen_by
from twotower.evaluation.metrics import MIN_USERS
from twotower.evaluation.results import ItemLists, RivalLists
from twotower.release.checks import quality
from twotower.serving.version import Version, open_version
from twotower.version import files
from twotower.version.plan import Plan
from twotower.version.quality import Quality, RivalKind
from twotower.version.stats import Stats
from twotower.version.store import UNUSABLE, Store
from twotower.version.verdict import Check, Verdict

LIVE_LISTS = "What the version that was live would have served these users."


class Live(NamedTuple):
    version: Version
    users: list[HeldOutUser]
    """Those of the gate's users whose held-out events it has not trained on."""


class Judged(NamedTuple):
    checks: list[Check]
    quality: Quality | None
    earlier: list[Quality]
    comparison: Comparison
    lists: ItemLists
    live_lists: ItemLists | None
    may_be_behind: bool
    lost_ranker: bool


def judge_lists(
    store: Store, candidate: Version, stats: Stats, live: str | None, tolerance: float
) -> Judged:
    plan, rules = candidate.plan, ListRules.of(candidate.folder, candidate.spec)
    users, before = gate_users(candidate, rules), store.verdict(live) if live else None
    rival = _open_live(store, plan, live, users)
    users = rival.users if isinstance(rival, Live) else users
    comparison = Comparison(candidate, stats.prepare, rules, users)
    lists, live_lists, others, earlier = comparison.lists_of(candidate), None, [], []
    live_excuse = None
    if isinstance(rival, Live):
        live_lists = comparison.lists_of(rival.version)
        others = [RivalLists(rival.version.name, RivalKind.LIVE, LIVE_LISTS, live_lists)]
        if rival.version.spec.towers.events == plan.spec.towers.events:
            earlier = _earlier_nights(before, plan)
        else:
            live_excuse = "It goes out because [events] now asks for other events."

    tonight = comparison.quality(lists, others)
    # A live version that is judged again has no rival, and keeps what was accepted for it.
    accepted = may_be_behind(before if live else store.verdict(candidate.name), tonight)
    if tonight is None:
        checks = [quality.unmeasured(name, len(users)) for name in (quality.BASELINE, quality.LIVE)]
    else:
        checks = [
            quality.against_baseline(tonight, _excuse(accepted, plan, live, before)),
            rival
            if isinstance(rival, Check)
            else quality.against_live(tonight, tolerance, live_excuse),
        ]
        if plan.reembeds is None or plan.reembeds != live:  # the towers are not the live ones
            checks.append(quality.decline(tonight, earlier, tolerance))
    is_lost = _has_ranker(store, live) and not candidate.ranker
    checks += filter(None, [quality.ranker(stats.rank, is_lost)])
    return Judged(checks, tonight, earlier, comparison, lists, live_lists, accepted, is_lost)


def _open_live(
    store: Store, plan: Plan, live: str | None, users: list[HeldOutUser]
) -> Live | Check:
    """The live version, or a check that says why the candidate is not compared with it."""
    try:
        if live is None:
            why = "Nothing is live to compare with."
        elif store.plan(live).as_of > plan.as_of:
            why = f"{live} has seen this version's future, so they are not compared."
        elif not _same_users_and_types(store.plan(live), plan):
            why = f"{live} has another user or other types in [events], so they are not compared."
        else:
            unseen = unseen_by(store.fetch(live, [files.SEQUENCES]).folder, users)
            if len(unseen) >= min(MIN_USERS, len(users)):
                return Live(open_version(store, live), unseen)
            why = f"{live} has trained on these held-out events, so they are not compared."
    except UNUSABLE as error:
        why = f"{live} cannot be opened, so they are not compared: {error}"
    return Check(name=quality.LIVE, passed=None, message=why)


def _same_users_and_types(one: Plan, other: Plan) -> bool:
    ours, theirs = one.spec.towers.events, other.spec.towers.events
    return (ours.user, ours.type, ours.types) == (theirs.user, theirs.type, theirs.types)


def _has_ranker(store: Store, version: str | None) -> bool:
    with suppress(*UNUSABLE):
        names = store.manifest(version).files if version else {}
        return any(name.startswith(f"{files.RANKER}/") for name in names)
    return False


def _excuse(accepted: bool, plan: Plan, live: str | None, before: Verdict | None) -> str | None:
    """Why a version may go out though it is far behind the best baseline."""
    if live is None:
        return "It goes out because nothing is live, but later nights like it will be refused."
    if accepted:
        return "That was accepted when an earlier version was promoted with --force."
    if plan.reembeds == live and before and before.quality and before.quality.is_behind_baseline:
        return "It goes out because it has the towers of the live version, which is behind too."
    return None


def may_be_behind(live: Verdict | None, tonight: Quality | None) -> bool:
    """A live version with a failed check was forced. That holds until a version catches up.

    A night that is level only within noise, or is not measured, has not shown that.
    """
    if live is None or (tonight and tonight.has_caught_up):
        return False
    return live.may_be_behind or any(check.name == quality.BASELINE for check in live.failed)


def _earlier_nights(live: Verdict | None, plan: Plan) -> list[Quality]:
    """The quality of the nights that led to the live version. A forced loss starts anew."""
    if live is None:
        return []
    forced = any(check.name in (quality.DECLINE, quality.LIVE) for check in live.failed)
    nights = [*([] if forced else live.earlier), *filter(None, [live.quality])]
    by_as_of = {night.as_of: night for night in nights}
    return [n for n in by_as_of.values() if plan.as_of - n.as_of <= quality.DECLINE_PERIOD]
