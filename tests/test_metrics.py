import numpy as np
import pytest
from helpers import make_rows

from headwise.data.examples import labelled
from headwise.data.table import from_object
from headwise.metrics.baselines import tfidf_predictions
from headwise.metrics.calibration import brier_score, fit_temperature, probabilities
from headwise.metrics.classification import full_score


def test_score_on_a_worked_example():
    score = full_score(list("aaaaaabbbc"), list("aaaabbbbbb"))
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
    train = labelled([from_object(rows)], "text", "label")
    texts = ["invoices charged", "米饭很好", "真难吃"]
    assert tfidf_predictions(train, texts) == ["billing", "good", "bad"]
