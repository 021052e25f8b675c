import numpy as np
import pytest

from twotower.backtest.rivals import list_lengths
from twotower.cli.figures import as_table
from twotower.evaluation.metrics import estimate, measure
from twotower.evaluation.results import RivalLists, compare
from twotower.version.quality import RivalKind


def test_recall_and_ndcg_by_hand():
    found = measure([[5, 7, 9], [5, 7, 9], []], [{7: 1, 8: 1}, {9: 1}, {9: 1}], ks=[2, 10])
    assert found["recall@2"].tolist() == [0.5, 0, 0] and found["recall@10"].tolist() == [0.5, 1, 0]
    # A hit in second place gains 1 / log2(3), and the best list has hits in the first two.
    assert found["ndcg@10"] == pytest.approx([0.63093 / 1.63093, 0.5, 0], abs=1e-5)


def test_weights_are_the_gains():
    found = measure([[5, 7, 9], [8, 7]], [{7: 6, 8: 2}] * 2, ks=[10])
    assert found["recall@10"][0] == 0.75
    assert found["ndcg@10"][1] == pytest.approx(5.78558 / 7.26186, abs=1e-5)


def test_the_interval_holds_the_true_mean_19_times_in_20():
    rng = np.random.default_rng(0)
    draws = [estimate(rng.random(300) < 0.3, rng.choice([1.0, 6.0], 300)) for _ in range(1000)]
    assert 0.93 < np.mean([each.low < 0.3 < each.high for each in draws]) < 0.97


def test_a_small_steady_lead_shows_since_each_user_is_compared_to_themselves():
    def finding(users):
        return [["a"] if user < users else ["b"] for user in range(200)]

    rivals = [
        RivalLists("short", RivalKind.FILE, "", finding(100), length=10),
        RivalLists("weak", RivalKind.BASELINE, "", finding(90)),
        RivalLists("strong", RivalKind.BASELINE, "", finding(110)),
    ]
    results = compare("ours", finding(100), rivals, [{"a": 1}] * 200, ks=[10, 100])
    assert results.ours.metrics["recall@10"].noise > 0.05
    standings = [(rival.name, rival.standing) for rival in results.rivals]
    assert standings == [("strong", "worse"), ("weak", "better"), ("short", "level")]
    assert results.rivals[-1].lead["recall@100"].standing == "unmeasured"


@pytest.mark.parametrize(("items", "standing"), [(60, "level"), (240, "level"), (1000, "better")])
def test_a_lead_in_lists_of_over_a_tenth_of_the_catalogue_decides_nothing(items, standing):
    """Half of the users get their item first from both. The others get it 99th, from us alone."""
    ours, theirs = [["a"], ["b"] * 98 + ["a"]] * 50, [["a"], ["b"]] * 50
    rivals = [RivalLists("blend", RivalKind.BASELINE, "", theirs)]
    results = compare("ours", ours, rivals, [{"a": 1}] * 100, *list_lengths(items, rivals))
    assert results.best_baseline.standing == standing
    assert results.best_baseline.lead["recall@100"].value == 0.5

    table = as_table(results, ["recall@100", "recall@10"])
    header, first, second = table.splitlines()
    assert "1.000 ± .000" in first
    assert header.rindex("recall@10") == first.rindex(".500") == second.rindex(".500")
