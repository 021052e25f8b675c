import pytest

from twotower.evaluation.metrics import ndcg, recall, weighted_recall


def test_recall_and_ndcg_by_hand():
    assert recall([5, 7, 9], [7, 8]) == 0.5
    # A hit in second place gains 1 / log2(3), and the best list has hits in the first two.
    assert ndcg([5, 7, 9], [7, 8]) == pytest.approx(0.63093 / 1.63093, abs=1e-5)
    assert ndcg([5, 7, 9], [9], k=2) == 0


def test_weights_are_the_gains():
    assert weighted_recall([5, 7, 9], [7, 8], [6, 2]) == 0.75
    assert ndcg([8, 7], [7, 8], weights=[6, 2]) == pytest.approx(5.78558 / 7.26186, abs=1e-5)
