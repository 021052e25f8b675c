"""The checks of the lists that a version would serve, on held-out events."""

from datetime import timedelta

from twotower.evaluation.metrics import MIN_USERS
from twotower.version.quality import Estimate, Quality, Rival, Standing
from twotower.version.stats import RankStats
from twotower.version.verdict import Check

BASELINE, LIVE, DECLINE, RANKER = "best baseline", "live version", "slow decline", "ranker"
BASELINE_SHARE = 0.8
DECLINE_PERIOD = timedelta(days=30)
LIVE_NOISE = 1.25
"""2.5 standard errors. Two equally good versions meet every night, and must pass every night."""
CONCLUSIONS = {
    Standing.BETTER: "This version is better.",
    Standing.LEVEL: "The difference is within noise.",
    Standing.WORSE: "This version is worse.",
}


def unmeasured(name: str, users: int) -> Check:
    message = f"Not measured: that takes {MIN_USERS} users with held-out events, and there are "
    return Check(name=name, passed=None, message=f"{message}{users}.")


def against_baseline(quality: Quality, excuse: str | None = None) -> Check:
    """`excuse` says why a version that is far behind goes out all the same."""
    best = quality.best_baseline
    message = _comparison(quality, best, f'"{best.name}"')
    if not (short := _falls_short(quality, best, 1 - BASELINE_SHARE, noise=1)):
        return Check(name=BASELINE, passed=True, message=message)
    message += f" Its {short} is under {BASELINE_SHARE:.0%} of the baseline's, beyond noise."
    return _failed(BASELINE, message, excuse)


def against_live(quality: Quality, tolerance: float, excuse: str | None = None) -> Check:
    live = quality.live
    assert live
    message = _comparison(quality, live, "the live version")
    if not (short := _falls_short(quality, live, tolerance, LIVE_NOISE)):
        return Check(name=LIVE, passed=True, message=message)
    message += f" Its {short} is lower by more than noise and [gate] tolerance, {tolerance:.0%}."
    return _failed(LIVE, message, excuse)


def ranker(stats: RankStats | None, is_lost: bool) -> Check | None:
    """A lost ranker is always named, since a small holdout may not show what that costs."""
    if stats:
        loss = " The live version has one." if is_lost else ""
        return Check(name=RANKER, passed=stats.shipped or None, message=stats.message + loss)
    if is_lost:
        message = "The live version has a ranker. This one has none, as its config has no [rank]."
        return Check(name=RANKER, passed=None, message=message)
    return None


def decline(tonight: Quality, earlier: list[Quality], tolerance: float) -> Check:
    """Small losses can each pass against the live version, and add up.

    Recall alone moves with the season, and the lead over the best baseline falls whenever the
    baselines have an easier time. So both must have fallen, since a night with the same baselines.
    """
    names = {baseline.name for baseline in tonight.baselines}
    nights = [night for night in earlier if {each.name for each in night.baselines} == names]
    if not nights:
        return Check(name=DECLINE, passed=None, message="No earlier night can be compared with.")

    def lead(night: Quality) -> Estimate:
        return night.best_baseline.lead[night.recalls[-1]]

    def recall(night: Quality) -> Estimate:
        return night.ours.metrics[night.recalls[-1]]

    # The best of many noisy nights is partly luck, so each counts at its lower bound.
    best = max(nights, key=lambda night: lead(night).low)
    allowed = tolerance * recall(best).value
    passed = any(each(tonight).high >= each(best).low - allowed for each in (lead, recall))
    message = (
        f"Its {tonight.recalls[-1]} is {recall(tonight).value:.3f}, {_distance(lead(tonight))} the "
        f"best baseline's. On {best.as_of:%Y-%m-%d} it was {recall(best).value:.3f}, "
        f"{_distance(lead(best))}."
    )
    if not passed:
        message += f" That is a fall by more than noise and [gate] tolerance, {tolerance:.0%}."
    return Check(name=DECLINE, passed=passed, message=message)


def _failed(name: str, message: str, excuse: str | None) -> Check:
    if excuse:
        return Check(name=name, passed=None, message=f"{message} {excuse}")
    return Check(name=name, passed=False, message=message)


def _falls_short(quality: Quality, rival: Rival, share: float, noise: float) -> str | None:
    """The first recall that loses over this share of the rival's, even with its noise added."""
    for metric in quality.recalls:
        lead = rival.lead[metric]
        if lead.value + noise * (lead.noise or 0) < -share * rival.metrics[metric].value:
            return metric
    return None


def _comparison(quality: Quality, rival: Rival, name: str) -> str:
    ours, theirs = (
        " and ".join(f"{scores.metrics[metric].value:.3f}" for metric in quality.recalls)
        for scores in (quality.ours, rival)
    )
    figures = f"{' and '.join(quality.recalls)}: {ours}, against {theirs} for {name}."
    return f"{figures} {CONCLUSIONS[rival.standing]}"


def _distance(lead: Estimate) -> str:
    return f"{abs(lead.value):.3f} {'below' if lead.value < 0 else 'above'}"
