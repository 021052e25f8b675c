"""The rules of the checks of quality, on figures."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from twotower.evaluation.results import RivalLists, compare
from twotower.release.checks.quality import against_baseline, against_live, decline
from twotower.release.quality_checks import may_be_behind
from twotower.version.quality import Estimate, Quality, Rival, RivalKind, Scores
from twotower.version.verdict import Limits, Verdict

TONIGHT = datetime(2024, 3, 31, tzinfo=UTC)


def night(ours, theirs=(0.2, 0.5), noise=0.01, days_ago=0, baseline="blend"):
    """Recall at 10 and at 100. The baseline and the live version both have `theirs`."""

    def metrics(values):
        pairs = zip((10, 100), values, strict=True)
        return {f"recall@{k}": Estimate(value=value, noise=noise) for k, value in pairs}

    figures = {"metrics": metrics(theirs), "lead": metrics(np.subtract(ours, theirs))}
    return Quality(
        as_of=TONIGHT - timedelta(days=days_ago),
        users=500,
        ks=[10, 100],
        ours=Scores(name="new", metrics=metrics(ours)),
        rivals=[
            Rival(name=baseline, kind=RivalKind.BASELINE, **figures),
            Rival(name="old", kind=RivalKind.LIVE, **figures),
        ],
    )


@pytest.mark.parametrize(
    ("ours", "noise", "passed"),
    [
        ((0.17, 0.42), 0.01, True),
        ((0.14, 0.5), 0.01, False),
        ((0.2, 0.38), 0.01, False),
        ((0.14, 0.38), 0.03, True),
    ],
)
def test_under_four_fifths_of_the_baseline_at_either_length_beyond_noise(ours, noise, passed):
    check = against_baseline(night(ours, noise=noise))
    assert check.passed is passed and "This version is worse." in check.message
    assert against_baseline(night(ours, noise=noise), "Nothing is live.").passed is (passed or None)


def test_a_fifth_lost_at_10_is_refused_though_100_is_better():
    check = against_live(night((0.16, 0.53)), tolerance=0.05)
    assert check.passed is False
    assert check.message.startswith(
        "recall@10 and recall@100: 0.160 and 0.530, against 0.200 and 0.500 for the live version. "
        "This version is worse. Its recall@10 is lower"
    )
    assert against_live(night((0.16, 0.53)), tolerance=0.2).passed


def test_two_equally_good_versions_pass_night_after_night_in_a_small_shop():
    rng = np.random.default_rng(0)

    def passes():
        ours, theirs = ([[0] * place + [1] for place in rng.geometric(0.05, 100)] for _ in "ab")
        rivals = [RivalLists("old", RivalKind.LIVE, "", theirs)]
        results = compare("new", ours, rivals, [{1: 1}] * 100, ks=[10, 30])
        return against_live(Quality(as_of=TONIGHT, **dict(results)), tolerance=0.05).passed

    assert sum(passes() for _ in range(300)) >= 297


def test_small_losses_that_add_up_are_refused_and_a_season_is_not():
    earlier = [night((0.2, 0.6 - 0.01 * n), days_ago=8 - n) for n in range(8)]
    check = decline(night((0.2, 0.52)), earlier, tolerance=0.05)
    assert check.passed is False and "On 2024-03-23 it was 0.600, 0.100 above." in check.message
    assert decline(night((0.1, 0.4), theirs=(0.1, 0.3)), earlier, 0.05).passed
    assert decline(night((0.2, 0.6), theirs=(0.2, 0.6)), earlier, 0.05).passed
    assert decline(night((0.2, 0.52), baseline="another"), earlier, 0.05).passed is None


def test_one_force_holds_through_noise_and_unmeasured_nights_until_the_lead_is_not_negative():
    behind, within_noise, caught_up = night((0.1, 0.3)), night((0.21, 0.495)), night((0.2, 0.51))
    assert within_noise.best_baseline.standing == "level"
    limits, checks = Limits(tolerance=0.05, shift=0.2), [against_baseline(behind)]
    live, found = Verdict(version="forced", against="old", limits=limits, checks=checks), []
    for tonight in (behind, within_noise, None, behind, caught_up, behind):
        found.append(may_be_behind(live, tonight))
        live = live.model_copy(update={"checks": [], "may_be_behind": found[-1]})
    assert found == [True, True, True, True, False, False]
