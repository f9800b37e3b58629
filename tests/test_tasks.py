"""Multi-label, regression and pairs, from training to the written predictions."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from helpers import FILLER, TOPICS, command, make_rows, write_csv

import headwise
from headwise import InputError
from headwise.data.reading import read_tables

FAST = {"epochs": 3, "learning_rate": 3e-3}


def several_topics(count, seed=0):
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        topics = sorted(rng.sample(list(TOPICS), rng.randint(1, 2)))
        words = [word for topic in topics for word in rng.choices(TOPICS[topic], k=3)]
        words += rng.choices(FILLER, k=4)
        rows[" ".join(rng.sample(words, len(words)))] = "|".join(topics)
    return list(rows.items())


def priced(count, seed=0):
    """Far from zero and widely spread, as prices are."""
    rng, price = random.Random(seed), dict(zip(TOPICS, (50_000, 60_000, 80_000), strict=True))
    return [(text, price[topic] + rng.gauss(0, 500)) for text, topic in make_rows(count, seed=seed)]


def pairs(count, label, seed=0):
    firsts = make_rows(count, seed=seed)
    seconds = random.Random(seed).sample(make_rows(count, seed=seed + 1), count)
    return [(a, b, label(x, y)) for (a, x), (b, y) in zip(firsts, seconds, strict=True)]


@pytest.mark.parametrize("count", [90, 600])
def test_several_labels_each_have_a_threshold(train, tmp_path, count):
    report = train(several_topics(count), **FAST).report
    assert report["metrics"]["macro_f1"] > 0.85 > report["baselines"]["majority"]["macro_f1"]
    model = headwise.load(tmp_path / "model")
    thresholds = dict(zip(model.labels, model.card.calibration.thresholds, strict=True))
    results = model.predict([text for text, _ in several_topics(40, seed=1)])
    assert {len(result["prediction"]) for result in results} >= {1, 2}
    for result in results:
        passed = [name for name, score in result["scores"].items() if score >= thresholds[name]]
        assert result["prediction"] == (passed or [next(iter(result["scores"]))])


def test_thresholds_are_not_chosen_on_test_rows(train):
    rows = several_topics(700)
    wrong = [(text, "billing") for text, _ in rows[600:]]
    first, second = (
        train(rows[:600], out, test=test, effort="quick")
        for out, test in (("a", rows[600:]), ("b", wrong))
    )
    assert first.card.calibration == second.card.calibration


def test_flag_columns_and_integer_lists_come_back_as_written(train):
    texts, cells = zip(*several_topics(450), strict=True)
    flags = {"text": texts} | {name: [int(name in cell) for cell in cells] for name in TOPICS}
    model = train(flags, effort="quick")
    assert model.evaluate(flags)["label"] == model.report["label"] == list(TOPICS)
    numbered = [[n * 5 for n, name in enumerate(TOPICS) if name in cell] for cell in cells]
    model = train({"text": texts, "labels": numbered}, "numbered", effort="quick")
    assert model.predict("my invoice charge refund price is it")[0]["prediction"] == [0]


@pytest.mark.parametrize("count", [90, 600])
def test_numbers_come_back_in_their_units_with_an_interval_that_covers(train, tmp_path, count):
    report = train(priced(count), **FAST).report
    assert report["metrics"]["spearman"] > 0.8
    assert report["metrics"]["mae"] < report["baselines"]["mean"]["mae"] / 2
    texts, prices = map(list, zip(*priced(400, seed=1), strict=True))
    results = pd.DataFrame(headwise.load(tmp_path / "model").predict(texts))
    assert 0.75 < np.mean((results["low"] <= prices) & (prices <= results["high"])) < 0.99


@pytest.mark.parametrize("mode", ["joint", "apart"])
def test_each_text_of_a_pair_counts_in_its_place(train, tmp_path, mode):
    rows = pairs(700, lambda first, second: f"{first == 'billing'} {second == 'billing'}")
    assert (
        train(rows, pairs=mode, epochs=12, learning_rate=5e-3, patience=0, batch_size=16).report[
            "metrics"
        ]["accuracy"]
        > 0.9
    )
    bill, parcel = "my invoice charge is not it", "why is the parcel late again"
    results = headwise.load(tmp_path / "model").predict([(bill, parcel), (parcel, bill)])
    assert [result["prediction"] for result in results] == ["True False", "False True"]


def test_pairs_are_scored_through_the_commands(base, tmp_path):
    rows = pairs(600, lambda first, second: 4.5 if first == second else 0.5)
    data = write_csv(tmp_path / "a.csv", rows, ("sentence1", "sentence2", "score"))
    model = tmp_path / "model"
    trained = command("train", data, "--out", model, "--base", base, "--learning-rate", 3e-3)
    assert "The task is regress" in trained.stderr and "Spearman" in trained.stdout
    report = json.loads(command("evaluate", model, data, "--json").stdout)
    assert report["text"] == ["sentence1", "sentence2"] and report["metrics"]["spearman"] > 0.6
    texts = ["my invoice charge", "the refund price", "my invoice charge", "the parcel box"]
    lines = command("predict", model, *(f"--input={text}" for text in texts)).stdout.splitlines()
    alike, unlike = (float(line.split("\t")[0]) for line in lines)
    assert alike > unlike + 1
    with pytest.raises(InputError, match=r"which 2 columns.*--text"):
        headwise.load(model).predict(["only one text"])


def test_every_named_text_column_is_read(train):
    texts, labels = zip(*make_rows(450), strict=True)
    table = {"a": ["help"] * 450, "b": [""] * 450, "c": texts, "label": labels}
    model = train(table, text=["a", "b", "c"], **FAST)
    assert model.report["metrics"]["accuracy"] > 0.9
    assert model.predict(table)[1]["prediction"] == labels[1]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "json"])
@pytest.mark.parametrize("make", [several_topics, priced])
def test_predictions_are_written_in_every_format(train, tmp_path, make, suffix):
    model, texts = train(make(30), effort="quick"), ["=invoice parcel", "", "login"]
    model.predict_to(texts, tmp_path / f"out.{suffix}")
    (table,) = read_tables(tmp_path / f"out.{suffix}")
    written = [json.loads(c) if isinstance(c, str) else c for c in table.cells("prediction")]
    assert table.texts("text") == texts
    assert written == [result["prediction"] for result in model.predict(texts)]


def test_a_handful_of_rows_works_and_says_how_uncertain_it_is(train, capsys):
    report = train(make_rows(12)).report
    low, high = report["intervals"]["accuracy"]
    assert report["training"]["rows"] == 12 and high - low > 0.2
    assert "The score is uncertain: on 12 rows" in capsys.readouterr().err


def test_augmented_copies_train_but_are_never_scored(train):
    texts, labels = zip(*make_rows(150), strict=True)
    noise = {"text": texts, "label": np.random.default_rng(0).permutation(labels).tolist()}
    report = train(noise, augment=True, learning_rate=5e-3, epochs=4).report
    assert report["scored_rows"] == 150 and report["metrics"]["accuracy"] < 0.45
    steps = [
        train(out=str(augment), augment=augment).report["training"]["steps"]
        for augment in (False, True)
    ]
    assert steps == [16, 48]
