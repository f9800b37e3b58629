"""Abstention, checks of a model and of its training, and comparisons."""

import json

import numpy as np
import pytest
from helpers import FILLER, command, make_rows, write_csv
from test_tagging import span_rows
from test_tasks import priced, several_topics

import headwise
from headwise import InputError
from headwise.auditing.curves import diagnose
from headwise.metrics.selective import guaranteed_threshold

STRANGE = ["anna maria paris new york", "我在北京吃饭", "unused3 unused4"]


def kinds(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def with_coin_flips(rows):
    """Every fourth row loses its keywords, so that its label cannot be told."""
    return [
        (" ".join(w for w in text.split() if n % 4 or w in FILLER), label)
        for n, (text, label) in enumerate(rows)
    ]


def test_the_promised_precision_holds_in_19_of_20_samples():
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(400):
        confidence = rng.uniform(0.8, 1, 4000)
        thresholds.append(guaranteed_threshold(confidence, rng.random(4000) < confidence, 0.95))
    found = np.array([t for t in thresholds if t is not None])
    assert len(found) > 380 and np.median(found) < 0.94
    assert ((found + 1) / 2 < 0.95).sum() <= 20


@pytest.mark.parametrize(("rows", "is_set"), [(148, False), (149, True)])
def test_the_guarantee_needs_its_rows_even_if_all_are_right(rows, is_set):
    threshold = guaranteed_threshold(np.linspace(0.9, 1, rows), np.ones(rows, bool), 0.98)
    assert (threshold is not None) == is_set


def test_precision_sets_a_threshold_that_predictions_keep(train, tmp_path):
    rows = with_coin_flips(make_rows(4000))
    promise = train(rows, precision=0.95, effort="quick").report["promise"]
    later = with_coin_flips(make_rows(900, seed=1))
    results = headwise.load(tmp_path / "model").predict([text for text, _ in later])
    right = np.array([r["prediction"] == y for r, (_, y) in zip(results, later, strict=True)])
    answered = np.array([not result["abstain"] for result in results])
    assert right[answered].mean() >= 0.95 > right.mean()
    assert answered.mean() == pytest.approx(promise["coverage"], abs=0.08)
    assert all(
        r["confidence"] < promise["threshold"] for r in results if r["abstain_reason"] == "unsure"
    )


@pytest.mark.parametrize("rows", [60, 600])
def test_with_too_few_rows_there_is_no_threshold_and_the_need_is_stated(train, rows, capsys):
    model = train(make_rows(rows), precision=0.98, effort="quick")
    assert model.card.abstention.least_confidence is None
    assert "at least 149 held-out rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rows",
    [make_rows(150), make_rows(1500), several_topics(1500), priced(1500)],
    ids=["few", "classes", "labels", "numbers"],
)
def test_unfamiliar_input_abstains_by_default(train, tmp_path, rows):
    train(rows, effort="quick")
    model = headwise.load(tmp_path / "model")
    assert np.mean([r["abstain"] for r in model.predict([text for text, _ in rows])]) < 0.06
    for result in model.predict(STRANGE):
        assert result["abstain_reason"] == "unfamiliar" and result["prediction"] is not None
    assert not train(rows, "off", effort="quick", unfamiliar_share=0).predict(STRANGE)[0]["abstain"]


def test_abstaining_rows_still_count(train):
    report = train(effort="quick").evaluate(
        [*make_rows(30, seed=5), *((t, "billing") for t in STRANGE)]
    )
    assert report["scored_rows"] == 33 and report["answered"]["coverage"] <= 30 / 33


def test_a_model_no_better_than_a_baseline_is_an_error(train):
    useless = train(base=None, arch="tiny", learning_rate=1e-9).report
    assert [finding["severity"] for finding in kinds(useless, "baseline")] == ["error"]
    assert not kinds(train(out="good", epochs=3, learning_rate=3e-3).report, "baseline")


def test_mistakes_and_the_slice_that_they_share_are_named(base, model_folder):
    test = make_rows(400, seed=3)
    test[:40] = [
        (f"{text} 42", "billing" if y != "billing" else "account") for text, y in test[:40]
    ]
    report = headwise.audit(make_rows(600), test=test, model=model_folder, base=base)
    answers = headwise.load(model_folder).answers([text for text, _ in test[:40]])
    wrong = {n for n, answer in enumerate(answers) if answer != test[n][1]}
    assert len(wrong) > 35 and wrong <= {*kinds(report, "mistake")[0]["rows"]}
    assert kinds(report, "slice")[0]["feature"] in ("texts with digits", "texts with '42'")
    assert all(
        c["recall_interval"][0] <= c["recall"] <= c["recall_interval"][1] for c in report["classes"]
    )
    changed = {f["feature"]: f["evidence"]["changed"] for f in kinds(report, "stability")}
    assert changed["a typo"] > changed["a change of case"] == 0


def test_the_score_without_leaks_is_given(base, model_folder):
    rows = make_rows(600)
    test = [(f"{text} now", y) for text, y in rows[:60]] + [
        (t, "billing") for t, _ in make_rows(60, seed=3)
    ]
    report = headwise.audit(rows, test=test, model=model_folder, base=base)
    without = kinds(report, "leakage")[0]["evidence"]["metrics_without"]
    assert without["accuracy"] < report["metrics"]["accuracy"] - 0.2


@pytest.mark.parametrize(
    ("losses", "errors", "expected"),
    [
        ([1, 1.5, 3, 3], [0.9, 0.9], "divergence"),
        ([1, 0.9, 0.8, 0.7], [0.4, 0.6, 0.35, 0.55], "oscillation"),
        ([1, 0.6, 0.3, 0.1], [0.3, 0.33, 0.4], "overfitting"),
        ([1, 1, 1, 1], [0.5, 0.5], "plateau"),
        ([1, 0.9, 0.8, 0.7], [0.45, 0.3], "underfitting"),
        ([1, 0.8, 0.7, 0.65], [0.35, 0.33], None),
    ],
)
def test_curves_are_diagnosed_with_a_flag_to_try(losses, errors, expected):
    training = {"steps": 400, "rollbacks": 0, "learning_rate": 1e-4, "epochs": 2, "head_error": 0.5}
    training |= {
        "losses": list(enumerate(np.repeat(losses, 10))),
        "history": [{"error": e} for e in errors],
    }
    found = list(diagnose(training))
    assert [finding.kind for finding in found] == [expected] * bool(expected)
    assert all("--" in finding.advice for finding in found)


@pytest.mark.parametrize(("rate", "kind"), [(1e-9, "plateau"), (3.0, "divergence")])
def test_a_real_run_at_a_bad_rate_is_diagnosed(train, rate, kind):
    assert kinds(train(learning_rate=rate, epochs=8, patience=0, dropout=0).report, kind)


def test_forgetting_is_measured(train, tmp_path):
    rows = make_rows(900)
    earlier = write_csv(
        tmp_path / "earlier.csv", [(text, str("today" in text)) for text, _ in rows]
    )
    gentle, harsh = (
        train(rows, str(rate), learning_rate=rate, epochs=3, head_c=1e-3, retain=earlier).report
        for rate in (1e-5, 1e-2)
    )
    kept = [
        kinds(report, "forgetting")[0]["evidence"]["similarity_kept"] for report in (gentle, harsh)
    ]
    assert kept[0] > 0.95 > kept[1]
    assert [kinds(report, "retention")[0]["severity"] for report in (gentle, harsh)] == [
        "info",
        "warning",
    ]


def test_compare_is_a_gate(train, model_folder, tmp_path):
    train(
        [(text, "billing" if y == "account" else y) for text, y in make_rows(600)], effort="quick"
    )
    later = write_csv(tmp_path / "later.csv", make_rows(9) + make_rows(150, seed=4))
    worse = command("compare", model_folder, tmp_path / "model", later, "--max-drop", 1)
    assert worse.returncode == 1 and "The new model is worse" in worse.stdout
    better = command("compare", tmp_path / "model", model_folder, later, "--max-drop", 1, "--json")
    report = json.loads(better.stdout)
    assert better.returncode == 0 and report["verdict"] == "better" and report["seen_rows"] >= 7
    assert report["interval"][0] < report["difference"] < report["interval"][1]
    assert report["difference"] == pytest.approx(
        (report["fixed"] - report["broken"]) / report["scored_rows"]
    )
    lost = headwise.compare(model_folder, tmp_path / "model", later)["classes_worse"][0]
    assert (lost["label"], lost["new_recall"], lost["beyond_chance"]) == ("account", 0, True)


@pytest.mark.parametrize("make", [several_topics, priced, span_rows])
def test_every_task_is_audited_and_compared(train, base, model_folder, tmp_path, make):
    model, later = train(make(450), effort="quick"), make(90, seed=1)
    report = headwise.compare(model, tmp_path / "model", later, max_drop=0)
    assert (report["difference"], report["flipped"], report["passed"]) == (0, [], True)
    audited = headwise.audit(
        make(450), test=later, model=tmp_path / "model", out=tmp_path / "a", base=base
    )
    assert audited["metrics"] == report["new"]["metrics"] and kinds(audited, "stability")
    with pytest.raises(InputError):
        headwise.compare(model_folder, model, later)
