"""The gate: which checks a candidate faces, given what is live.

It asks the candidate through the code that serves requests. To add a check, write a function in
`checks/` and call it from `judge`, or from `quality_checks` or `input_checks` if it is theirs.
"""

from twotower.errors import DamagedError
from twotower.evaluation.list_stats import describe_lists
from twotower.release.checks import vectors
from twotower.release.input_checks import input_checks
from twotower.release.quality_checks import judge_lists
from twotower.serving.version import open_version
from twotower.version.store import Store
from twotower.version.verdict import Check, Limits, Verdict


def check_integrity(store: Store, version: str) -> None:
    """What no promotion may skip: whole files, finite vectors, towers and index that match."""
    check = vectors.finite(open_version(store, version).index.vectors)
    if not check.passed:
        raise DamagedError(f"{store.path(version)}: {check.message} It cannot be served.")


def judge(store: Store, version: str, live: str | None, limits: Limits) -> Verdict:
    # A changed file can be restored, so that raises here, and leaves no verdict behind.
    stats = store.fetch(version).manifest.stats
    try:
        candidate = open_version(store, version)
        checks = [vectors.finite(candidate.index.vectors)]
    except DamagedError as error:
        checks = [Check(name="integrity", passed=False, message=str(error))]
    if not checks[0].passed:
        return Verdict(version=version, against=live, limits=limits, checks=checks)

    judged = judge_lists(store, candidate, stats, live, limits.tolerance)
    checks += [
        vectors.collapsed(candidate.index.vectors, judged.comparison.bestsellers.event_counts),
        vectors.index_recall(candidate, stats.index),
        *judged.checks,
        *input_checks(store, candidate, live, limits),
    ]
    return Verdict(
        version=version,
        against=live,
        limits=limits,
        checks=checks,
        quality=judged.quality,
        earlier=judged.earlier,
        lists=describe_lists(judged.comparison, judged.lists, judged.live_lists),
        may_be_behind=judged.may_be_behind,
        lost_ranker=judged.lost_ranker,
    )
