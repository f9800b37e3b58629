import json
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_rows, prepare, same_weights, write_csv
from sklearn.model_selection import cross_val_score

import headwise
from headwise import InputError
from headwise.data.reading import read_tables
from headwise.metrics.calibration import fit_temperature
from headwise.recipe import bases
from headwise.recipe.trial import Trial
from headwise.runtime import machine
from headwise.spec.settings import Settings
from headwise.training import memory


def test_the_report_and_calibration_describe_the_saved_weights(train, tickets, tmp_path):
    report = train(epochs=2, learning_rate=2e-3).report
    saved = headwise.load(tmp_path / "model", device="cpu")
    again = saved.evaluate(tickets)
    assert (report["rows"], report["text"], report["label"]) == (600, ["text"], "label")
    assert again["scored_rows"] == report["scored_rows"] == 45
    assert again["metrics"] == report["metrics"]
    assert report["metrics"]["accuracy"] > 0.9 > 0.4 > report["baselines"]["majority"]["accuracy"]
    validation = prepare(tickets).validation
    refitted = fit_temperature(saved.logits(validation.texts), saved.codec.targets(validation))
    assert saved.card.calibration.temperature == pytest.approx(refitted, rel=1e-3)


def test_test_rows_choose_nothing(train, tmp_path):
    rows = make_rows(700)
    wrong = [(text, "billing") for text, _ in rows[600:]]
    models = [train(rows[:600], out, test=test) for out, test in (("a", rows[600:]), ("b", wrong))]
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert models[0].card.calibration == models[1].card.calibration


def test_the_better_of_head_and_fine_tuning_is_kept(train, tmp_path):
    assert train(out="quick", effort="quick").report["training"]["steps"] == 0
    assert train(out="wrecked", learning_rate=5.0).report["kept"] == "frozen_head"
    assert same_weights(tmp_path / "quick", tmp_path / "wrecked")
    tuned = train(out="tuned", head_c=1e-3, learning_rate=3e-3, epochs=4).report
    assert tuned["kept"] == "fine_tuned"


def test_a_seed_gives_the_same_weights_and_leaves_the_callers_alone(train, tmp_path):
    before = torch.get_rng_state()
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(out=out, seed=seed, base=None, arch="tiny")
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")
    assert torch.equal(before, torch.get_rng_state())


def test_from_scratch_learns_and_reads_any_script(train):
    model = train(base=None, arch="tiny", init="xavier", epochs=4)
    assert model.report["metrics"]["accuracy"] > 0.9
    first, second = model.logits(["外卖", "مرحبا"])
    assert not np.allclose(first, second)


def test_the_written_settings_repeat_the_recipe(train, tickets, tmp_path):
    train(schedule="cosine", lora_rank=2, class_weights={"billing": 2.0}, head_c=1e-3, epochs=None)
    config = tmp_path / "model.run" / "settings.toml"
    assert tomllib.loads(config.read_text())["epochs"] == 5
    headwise.train(tickets, tmp_path / "again", config=config)
    assert same_weights(tmp_path / "model", tmp_path / "again")
    other = write_csv(tmp_path / "other.csv", make_rows(450, seed=1), ("message", "team"))
    assert headwise.train(other, config=config, epochs=1).report["rows"] == 450


def test_a_time_limit_gives_a_finished_model_that_can_be_replayed(train, tickets, tmp_path):
    report = train(base=None, arch="tiny", epochs=100_000, patience=0, time_limit="5s").report
    assert 0 < report["training"]["steps"] < 100_000
    replay = tmp_path / "model.run" / "replay.toml"
    headwise.train(tickets, tmp_path / "again", config=replay)
    assert same_weights(tmp_path / "model", tmp_path / "again")
    with pytest.raises(InputError, match="other data"):
        headwise.train(make_rows(500), config=replay)


def test_with_no_time_at_all_there_is_still_a_head(train, tickets, tmp_path, capsys):
    assert train(time_limit="0.01s").report["kept"] == "frozen_head"
    assert "past its limit" in capsys.readouterr().err
    headwise.train(tickets, tmp_path / "again", config=tmp_path / "model.run" / "replay.toml")
    assert same_weights(tmp_path / "model", tmp_path / "again")


def test_little_memory_lowers_the_token_budget_or_is_refused(train, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="MB more memory"):
        train(memory_limit="1MB")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(memory, "free_bytes", lambda: memory._KERNEL_CACHES + (2 << 20))
    train()
    plan = tomllib.loads((tmp_path / "model.run" / "replay.toml").read_text())["plan"]
    assert 16 <= plan["revisions"]["final"][0][2] <= 256


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.max": "900", "a/memory.stat": "anon 200", "a/b/memory.max": "max"}),
        (
            "4:memory:/x",
            {"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 200"},
        ),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert machine.free_bytes() == 700


def test_threads_keep_to_the_cpu_quota(train, monkeypatch, capsys):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib treats it as it does a cgroup quota
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        train(effort="quick")
    finally:
        torch.set_num_threads(before)
    assert "1 CPU thread" in capsys.readouterr().err


def test_a_tiny_file_is_cross_validated_and_trains_on_every_row(train):
    model = train(make_rows(45))
    assert model.report["scored_on"] == model.card.calibration.fitted_on == "cross_validation"
    assert model.report["scored_rows"] == model.report["training"]["rows"] == 45


def test_the_folds_of_a_frozen_head_read_each_text_once(train, monkeypatch):
    read, features = [], Trial.features
    monkeypatch.setattr(Trial, "features", lambda t, x: read.append(len(x)) or features(t, x))
    assert train(make_rows(45), effort="quick").report["metrics"]["accuracy"] > 0.6
    assert read == [45]


def test_aligned_files_without_their_task_are_told_of_it(tmp_path):
    for side in (files := [tmp_path / "a.de", tmp_path / "a.en"]):
        side.write_text("one\ntwo\n")
    with pytest.raises(headwise.InputError, match="--task translate"):
        headwise.train(files)


def test_cross_validation_does_not_flatter_noise(train):
    texts, labels = zip(*make_rows(150), strict=True)
    shuffled = np.random.default_rng(0).permutation(labels).tolist()
    report = train({"text": texts, "label": shuffled}, learning_rate=5e-3, epochs=8).report
    assert report["metrics"]["accuracy"] < 0.45


@pytest.mark.parametrize("rows", [45, 600])
def test_thorough_goes_on_with_the_better_base(train, base, tmp_path, monkeypatch, rows):
    blind = tmp_path / "blind"
    blind.mkdir()
    for name in ("config.json", "model.safetensors"):
        (blind / name).write_bytes((base / name).read_bytes())
    (blind / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    monkeypatch.setattr(bases, "ENGLISH", (str(blind), str(base)))
    monkeypatch.setattr(bases, "_is_english", lambda texts: True)
    assert train(make_rows(rows), base=None, effort="thorough").report["base"] == base.name


@pytest.mark.parametrize(
    "labels",
    [
        (0, 2, 9),
        (-1, 0, 1),
        ("007", "7", "7.5"),
        ("a|b", "c, d", "e;f"),
        ("NA", "None", "nan"),
        (True, False),
    ],
)
def test_labels_come_back_as_written(train, tmp_path, labels):
    rows = make_rows(450, labels)
    train(rows, effort="quick")
    results = headwise.load(tmp_path / "model").predict([text for text, _ in rows])
    assert {repr(result["prediction"]) for result in results} == {*map(repr, labels)}
    assert np.mean([r["prediction"] == y for r, (_, y) in zip(results, rows, strict=True)]) > 0.9


@pytest.mark.parametrize("rows", [30, 600])
def test_rare_and_new_classes_are_reported_and_end_nothing(train, capsys, rows):
    test = [*make_rows(20, seed=5), ("help you now", "brand new")]
    model = train([*make_rows(rows), ("why why why", "lonely")], test=test)
    assert "lonely" in model.labels
    assert model.report["unknown_labels"] == ["brand new"]
    assert model.report["absent_labels"] == ["lonely"]
    assert "single row" in capsys.readouterr().err


def test_other_spellings_of_a_label_are_that_label(train, capsys):
    rows = make_rows(450, ("Spam", "1", "b"))
    rows[0], rows[1] = (rows[0][0], "SPAM"), (rows[1][0], "1.0")
    model = train(rows, effort="quick")
    assert model.labels == ["1", "Spam", "b"]
    assert "'1.0', 'SPAM' as '1', 'Spam'" in capsys.readouterr().err
    assert model.evaluate(make_rows(30, ("spam", "1.0", "B"), seed=4))["unknown_labels"] == ["B"]


def test_a_useless_model_and_idle_settings_are_called_so(train, capsys):
    train(base=None, arch="tiny", learning_rate=100)
    assert "no better than" in capsys.readouterr().err
    train(out="quick", effort="quick", lora_rank=4)
    assert "'lora_rank' will not apply" in capsys.readouterr().err


def test_a_file_sorted_by_label_trains_as_well(train):
    rows = sorted(make_rows(600), key=lambda row: row[1])
    assert train(rows, base=None, arch="tiny", epochs=3).report["metrics"]["accuracy"] > 0.9


def test_changed_content_is_not_answered_from_a_cache(train, tmp_path):
    for labels in (("a", "b"), ("b", "a")):
        data = write_csv(tmp_path / "data.csv", make_rows(450, labels))
        train(data, overwrite=True, effort="quick")
        (result,) = headwise.load(tmp_path / "model").predict("my invoice charge is not it")
        assert result["prediction"] == labels[0]


def test_several_files_are_joined(train, tmp_path):
    rows = make_rows(500)
    files = [write_csv(tmp_path / f"{n}.csv", rows[n::2]) for n in (0, 1)]
    assert train(files, effort="quick").report["rows"] == 500


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (make_rows(30, ("only",)), {}, "at least two classes"),
        ([(text, f"c{n}") for n, (text, _) in enumerate(make_rows(30))], {}, "Classes must repeat"),
        (make_rows(30), {"label": "team"}, "no column 'team'"),
        (make_rows(30), {"learning_rte": 1}, "Did you mean 'learning_rate'"),
        (make_rows(30), {"batch_size": 0}, "--batch-size is 0"),
        (make_rows(30), {"time_limit": "soon"}, "90s, 10m"),
        (make_rows(30), {"arch": "tiny"}, "changes the base's width"),
        (make_rows(30), {"freeze_layers": 3}, "the base has 2"),
        (make_rows(30), {"class_weights": {"x": 2}}, "labels that the data lacks"),
        (make_rows(30), {"device": "tpu"}, "not available"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(train, tmp_path, data, settings, message):
    with pytest.raises(InputError, match=message):
        train(data, **settings)
    assert not list(tmp_path.iterdir())


def test_the_model_folder_holds_no_text_and_no_path(model_folder, base, tickets):
    manifest = (model_folder / "headwise.json").read_text()
    assert json.loads(manifest)["origin"]["base"] == base.name
    assert str(base.parent) not in manifest and tickets.name not in manifest
    stored = b"".join(path.read_bytes() for path in model_folder.rglob("*") if path.is_file())
    assert not any(text.encode() in stored for text, _ in make_rows(600))


def test_the_estimator_works_in_scikit_learn(base):
    texts, labels = zip(*make_rows(300, (10, 9, -1)), strict=True)
    estimator = headwise.TextClassifier(base=str(base), effort="quick")
    assert cross_val_score(estimator, pd.Series(texts), labels, cv=2).min() > 0.8
    fitted = pickle.loads(pickle.dumps(estimator.fit(pd.DataFrame({"x": texts}), labels)))
    probabilities = fitted.predict_proba(texts[:3])
    assert fitted.classes_.tolist() == [-1, 9, 10]
    assert fitted.classes_[probabilities.argmax(axis=1)].tolist() == [10, 9, -1]
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Where is my parcel? I ordered it three weeks ago", bases.ENGLISH),
        ("外卖送得太慢了", bases.MULTILINGUAL),
        ("my order 太慢了 please help", bases.MULTILINGUAL),
        ("أين طلبي؟ لقد تأخر كثيرا", bases.MULTILINGUAL),
        ("Meine Bestellung ist immer noch nicht angekommen", bases.MULTILINGUAL),
        ("Paket saya belum sampai sampai sekarang", bases.MULTILINGUAL),
    ],
)
def test_the_default_base_reads_the_language(text, expected):
    assert bases.base_names([text], Settings()) == [expected[0]]


@pytest.mark.hub
def test_the_default_base_suits_each_public_data_set(public_data):
    def default_for(name):
        texts = read_tables(next((public_data / name).glob("train.csv*")))[0].texts("text")
        return bases.base_names(texts, Settings())[0]

    tweets = "tweet_sentiment_multilingual"
    for name in ("banking77", "sst2", "medical_abstracts", "goemotions", f"{tweets}/en"):
        assert default_for(name) == bases.ENGLISH[0], name
    for name in (
        "waimai_10k",
        *(f"{tweets}/{code}" for code in ("ar", "de", "es", "fr", "hi", "it", "pt")),
    ):
        assert default_for(name) == bases.MULTILINGUAL[0], name


@pytest.mark.hub
def test_real_data_beats_the_baselines(public_data):
    frame = pd.read_csv(public_data / "banking77" / "train.csv").groupby("category").head(11)
    report = headwise.train(
        frame, test=pd.read_csv(public_data / "banking77" / "test.csv")[::5], epochs=1
    ).report
    assert report["metrics"]["accuracy"] > report["baselines"]["tfidf"]["accuracy"] > 0.4
