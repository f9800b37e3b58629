"""Training that goes on from a headwise model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TOPICS, make_rows, prepare, weights_of
from test_tasks import priced, several_topics

import headwise
from headwise import InputError

OLD = [row for row in make_rows(900) if row[1] != "account"]
NEW = [row for row in make_rows(900, seed=1) if row[1] != "billing"]
LATER = make_rows(150, seed=7)

AUDITS = False


@pytest.fixture(scope="module")
def parent(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent") / "model"
    headwise.train(OLD, folder, base=base, epochs=1, device="cpu")
    return folder


@pytest.fixture
def go_on(parent, tmp_path):
    def run(data, out="child", **settings):
        return headwise.train(data, tmp_path / out, **{"base": parent, "device": "cpu"} | settings)

    return run


def recalls(model, rows=LATER):
    return {c["label"]: c["recall"] for c in model.evaluate(rows)["classes"]}


@pytest.mark.parametrize(
    "rows", [NEW, NEW[:80], [row for row in NEW if row[1] == "account"]], ids=["many", "few", "one"]
)
def test_a_new_class_is_learned_and_an_absent_one_kept(go_on, rows, capsys):
    model = go_on(rows)
    assert model.labels == ["billing", "delivery", "account"]
    assert min(recalls(model).values()) > 0.8
    assert "lacks are kept: 'billing'" in capsys.readouterr().err


def test_absent_classes_last_through_generations(go_on, tmp_path):
    go_on(NEW)
    rows = [row for row in make_rows(300, seed=3) if row[1] == "delivery"]
    assert min(recalls(go_on(rows, "grandchild", base=tmp_path / "child")).values()) > 0.8


def test_the_encoder_learns_only_when_every_class_is_there_or_when_asked(go_on, parent, tmp_path):
    def moved(out):
        name = "stack.blocks.0.attention.qkv.weight"
        return not weights_of(tmp_path / out)[name].equal(weights_of(parent)[name])

    tuning = {"head_c": 1e-3, "learning_rate": 3e-3}
    go_on(NEW, "lacking", **tuning)
    assert go_on(NEW, "asked", epochs=3, **tuning).report["training"]["steps"] > 0
    go_on(OLD + NEW, "whole", **tuning)
    assert (moved("lacking"), moved("whole")) == (False, True)


def test_old_rows_stay_on_their_side_whatever_the_seed(go_on, parent):
    before, after = headwise.load(parent).splits, go_on(OLD + NEW, seed=5, effort="quick").splits
    sides = [{*getattr(after, side)} for side in ("train", "validation", "test")]
    assert all(
        {*getattr(before, s)} < new
        for s, new in zip(("train", "validation", "test"), sides, strict=True)
    )
    assert sum(map(len, sides)) == len(set.union(*sides)) == len({*OLD, *NEW})


def test_rows_that_trained_an_ancestor_never_count(go_on, parent, tmp_path):
    trained = [row for row, seen in zip(OLD, seen_by(parent, OLD), strict=True) if seen][:50]
    report = go_on([*trained, *LATER[:30]], effort="quick").report
    assert (report["scored_on"], report["scored_rows"]) == ("cross_validation", 30)
    assert headwise.load(tmp_path / "child").evaluate(OLD)["seen_rows"] == 555
    assert go_on(NEW, "tested", test=trained + LATER).report["scored_rows"] <= len(LATER)
    with pytest.raises(InputError, match="all trained the base"):
        go_on(trained, "nothing new")


def seen_by(folder, rows):
    return np.isin(prepare(rows).files.data.hashes, headwise.load(folder).splits.train)


def test_a_missing_record_is_admitted_in_every_later_score(go_on, parent, tmp_path):
    moved = shutil.copytree(parent, tmp_path / "moved")
    assert go_on(NEW, base=moved).report["scored_on"] == "unchecked_rows"
    assert headwise.load(tmp_path / "child").evaluate(LATER)["scored_on"] == "unchecked_rows"


def test_a_folder_without_prototypes_goes_on_too(go_on):
    stored = Path(__file__).parent / "stored" / "format-1" / "model"
    assert sorted(go_on(NEW, base=stored).labels) == sorted(TOPICS)


def test_several_labels_and_numbers_go_on(train, go_on, tmp_path):
    train(several_topics(500), "labels", effort="quick")
    rows = [row for row in several_topics(300, seed=1) if row[1] in ("account", "delivery")]
    model = go_on(rows, base=tmp_path / "labels")
    assert model.card.task == "multilabel"
    assert recalls(model, several_topics(99, seed=2))["billing"] > 0.7

    train(priced(500), "numbers", effort="quick")
    dear = [(text, round(price, -4)) for text, price in priced(200, seed=1) if price > 55_000]
    model = go_on(dear, "more numbers", base=tmp_path / "numbers", effort="quick")
    assert model.evaluate(priced(99, seed=2))["metrics"]["spearman"] > 0.6
    assert model.card.scale.low < 51_000


def test_a_model_for_another_job_lends_its_encoder(go_on, capsys):
    assert go_on(priced(90), effort="quick").card.task == "regress"
    assert "only its encoder" in capsys.readouterr().err
