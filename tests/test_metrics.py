import numpy as np
import pytest
from helpers import make_rows
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score

from headwise.data.examples import Examples, labelled
from headwise.data.table import from_object
from headwise.metrics.baselines import linear_classes
from headwise.metrics.calibration import brier_score, fit_temperature, probabilities
from headwise.metrics.classification import Tally, macro_f1, micro_f1
from headwise.metrics.intervals import of_difference, rank_correlation
from headwise.metrics.regression import regression_metrics
from headwise.metrics.thresholds import best_thresholds
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import Card


def test_score_on_a_worked_example():
    truth = Examples([""] * 10, list("aaaaaabbbc"), np.arange(10), 10)
    score = codec_for(Card(labels=[*"abc"])).score(truth, list("aaaabbbbbb"))
    assert score["metrics"] == pytest.approx({"accuracy": 0.7, "macro_f1": (0.8 + 2 / 3 + 0) / 3})
    assert score["intervals"]["accuracy"] == pytest.approx([0.3968, 0.8922], abs=1e-4)
    assert [c["label"] for c in score["classes"]] == ["c", "b", "a"]
    assert score["confusions"][0] == {"label": "a", "prediction": "b", "rows": 2}


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.05)
    assert brier_score(3 * logits, targets) == pytest.approx(brier_score(logits, targets))


def test_a_few_right_answers_do_not_give_certainty():
    logits, targets = np.tile([[1.0, 0.0]], (10, 1)), np.zeros(10, int)
    assert 0.9 < probabilities(logits, fit_temperature(logits, targets))[0, 0] < 0.97


def test_tfidf_learns_words_and_chinese():
    rows = [*make_rows(90), ("味道很好", "good"), ("服务很好啊", "good"), ("太难吃了", "bad")]
    train = labelled([from_object(rows)], ["text"], ["label"], "classify")
    texts = ["invoices charged", "米饭很好", "真难吃"]
    assert linear_classes(train, texts) == ["billing", "good", "bad"]


def test_multi_label_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 4)) < [0.5, 0.2, 0.1, 0.03]
    given = truth ^ (rng.random(truth.shape) < 0.1)
    tally = Tally(*([tuple(np.array([*"abcd"])[row]) for row in rows] for rows in (truth, given)))
    for ours, average in ((macro_f1, "macro"), (micro_f1, "micro")):
        low, high = tally.interval(ours)
        assert ours(*tally.totals) == pytest.approx(f1_score(truth, given, average=average))
        assert low < ours(*tally.totals) < high < low + 0.2


def test_a_few_right_entities_do_not_give_a_narrow_interval():
    assert Tally([("a",)] * 4, [("a",)] * 4).interval(micro_f1)[0] < 0.7


def test_labels_that_were_not_learned_are_not_given_to_every_row():
    rng = np.random.default_rng(0)
    logits, truth = rng.normal(-2.2, 0.5, (400, 10)), rng.random((400, 10)) < 0.1
    assert 1 < (logits >= best_thresholds(logits, truth)).sum() / truth.sum() <= 1.5


def test_two_models_that_agree_on_a_few_rows_may_still_differ():
    assert of_difference(np.zeros(500), 30) == pytest.approx([-0.1, 0.1])
    assert of_difference(np.linspace(0, 0.4, 500), 300) == pytest.approx([0.01, 0.39])


def test_correlations_match_scipy_and_their_interval_covers():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        a, noise = rng.normal(size=(2, 60)).round(1)
        scores = regression_metrics(a, a + noise)
        low, high = rank_correlation(scores["spearman"], 60)
        covered += low < 6 / np.pi * np.arcsin(0.5**0.5 / 2) < high
    assert scores["spearman"] == pytest.approx(spearmanr(a, a + noise)[0])
    assert scores["pearson"] == pytest.approx(pearsonr(a, a + noise)[0])
    assert 182 <= covered <= 198


def test_each_label_gets_its_own_threshold():
    truth = np.arange(400)[:, None] % [2, 4] == 0
    logits = np.where(truth, 1.0, -1.0) + np.array([0.5, -2.5])
    assert best_thresholds(logits, truth) == pytest.approx([0.5, -2.5], abs=0.25)
