import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from helpers import NO_TORCH, TEXTS, TOPICS, command, make_rows, random_source, write_csv

import headwise
from headwise.data.corpus import as_table
from headwise.data.examples import Examples
from headwise.data.texts import pair
from headwise.models.runner import TorchRunner
from headwise.runtime.cascade import Cascade, top_gaps
from headwise.runtime.codecs import codec_for
from headwise.runtime.evaluation import Scored
from headwise.runtime.folder import Card
from headwise.runtime.running import run_all
from headwise.shrinking import rows as dividing
from headwise.shrinking import search
from headwise.shrinking.candidates import Graph, sure_gap
from headwise.shrinking.guard import Guard
from headwise.shrinking.pruning import pruned
from headwise.spec.settings import Settings

MANY = [text for text, _ in make_rows(120, seed=5)] + TEXTS


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [
        ("bert", "classify", {"pooling": "first"}),
        ("mpnet", "regress", {"pairs": "apart"}),
        ("modernbert", "tag", {}),
    ],
)
def test_int8_is_near_fp32_and_ignores_its_batch(tmp_path, family, task, changes):
    source = random_source(family, task, **changes)
    texts = MANY if task == "tag" else [*map(pair, MANY, reversed(MANY))]
    tokens = source.tokenizer.encode([*texts, pair(" ".join(MANY), "a") if task != "tag" else ""])
    runner = Graph.of(source.model, source.tokenizer, tmp_path / "g").runner("logits", 2)
    together, exact = run_all(runner, tokens), run_all(TorchRunner(source.model), tokens)
    assert 0 < np.abs(together - exact).max() < 0.1 * np.abs(exact).max()
    alone = [runner(tokens.windows(np.array([n]))) for n in range(len(tokens.lengths))]
    assert np.concatenate(alone) == pytest.approx(together, abs=1e-5)
    assert runner(tokens) == pytest.approx(together, abs=1e-5)


def test_no_pair_of_products_can_saturate_without_vnni(shrunk_folder):
    graph = onnx.load(next(shrunk_folder.glob("*/model.onnx"))).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = [stored[n.input[1]] for n in graph.node if n.op_type == "MatMulIntegerToFloat"]
    assert len(weights) == 8
    for weight in weights:
        for of_one_sign in (weight.astype(int).clip(min=0), -weight.astype(int).clip(max=0)):
            assert 255 * (of_one_sign[::2] + of_one_sign[1::2]).max() < 2**15
    assert next(a for name, a in stored.items() if "tokens.rows" in name).dtype == np.int8


def test_a_shrunk_model_predicts_and_evaluates_without_torch(shrunk_folder, model_folder, tmp_path):
    later = write_csv(tmp_path / "later.csv", make_rows(100, seed=7))
    done = command("evaluate", shrunk_folder, later, "--json", prelude=NO_TORCH)
    report, original = json.loads(done.stdout), headwise.load(model_folder).evaluate(later)
    assert report["scored_on"] == "unseen_rows"
    assert report["metrics"] == pytest.approx(original["metrics"], abs=0.03)
    refused = command("predict", model_folder, "--input", "a", prelude=NO_TORCH)
    assert refused.returncode == 2 and "not a shrunk model" in refused.stderr


def test_wrong_arithmetic_is_caught_at_load(shrunk_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("headwise.runtime.shrunk.check_part", id)  # the file stands in for a kernel
    folder = shutil.copytree(shrunk_folder, tmp_path / "copy")
    path = next(folder.glob("*/model.onnx"))
    model = onnx.load(path)

    def save_with(change):
        for tensor in model.graph.initializer:
            if tensor.name.endswith(("qkv.scale", "down.scale", "out.scale", "tokens.scale")):
                changed = change(onnx.numpy_helper.to_array(tensor))
                tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
        onnx.save(model, path)

    save_with(lambda scales: scales * np.float32(1.0001))
    assert headwise.load(folder).predict("my parcel")
    save_with(lambda scales: scales * np.float32(0.5))
    with pytest.raises(headwise.InputError, match="gives wrong outputs here"):
        headwise.load(folder)


def test_what_needs_fp32_weights_or_another_runtime_says_so(shrunk_folder, train, tmp_path):
    with pytest.raises(headwise.InputError, match="only int8 weights"):
        train(base=shrunk_folder)
    with pytest.raises(headwise.InputError, match="onnxruntime-gpu"):
        headwise.load(shrunk_folder, device="tensorrt")
    with pytest.raises(headwise.InputError, match="give --data"):
        headwise.shrink(shrunk_folder, tmp_path / "out", max_drop=1)


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_pruning_removes_the_parts_that_do_nothing(family):
    source = random_source(family, "classify", layers=3)
    blocks = source.model.stack.blocks
    for block in blocks:  # the same head in each layer, since MPNet's share a bias
        block.attention.out.weight[:, 8:16] = block.feed_forward.down.weight[:, 5:21] = 0
    for name, weight in blocks[1].named_parameters():
        if ".positions." not in name:
            weight.fill_(float(name.endswith("norm.weight")))
    for norm in (blocks[0].feed_forward_norm,):  # so that the idle layer's norms change nothing
        torch.nn.LayerNorm.reset_parameters(norm)
    tokens = source.tokenizer.encode(MANY)
    student = pruned(source.model, tokens, torch.float32)
    shapes = {name: tuple(weight.shape) for name, weight in student.stack.named_parameters()}
    assert len(student.stack.blocks) == 2
    assert shapes["blocks.1.attention.qkv.weight"] == (3 * 24, 32)
    assert shapes["blocks.1.feed_forward.down.weight"] == (32, 48)
    before, after = (run_all(TorchRunner(model), tokens) for model in (source.model, student))
    assert after == pytest.approx(before, abs=1e-3)


def test_a_cascade_hands_on_just_what_the_student_is_unsure_of():
    small, large = (random_source("bert", "classify", layers) for layers in (1, 2))
    tokens = small.tokenizer.encode(MANY)
    student, fallback = (TorchRunner(source.model) for source in (small, large))
    ours, theirs = run_all(student, tokens), run_all(fallback, tokens)
    gap = sure_gap(ours, theirs, 0.05)
    both = run_all(Cascade(student, fallback, 3, gap), tokens)
    assert both == pytest.approx(np.where(top_gaps(ours)[:, None] < gap, theirs, ours), abs=1e-5)
    assert 0 < (both.argmax(axis=1) != theirs.argmax(axis=1)).mean() <= 0.05


def verdicts(truth, *answers):
    codec = codec_for(Card(labels=sorted({*truth})))
    rows = Examples(["text"] * len(truth), truth, np.arange(len(truth)), len(truth))
    original, *others = (
        Scored(rows, given, codec.agree(truth, given), None, []) for given in answers
    )
    return Guard(codec, original, 0.01).verdicts(others)


def test_the_luckiest_of_many_equally_bad_candidates_seldom_passes():
    rng, truth = np.random.default_rng(0), ["a", "b"] * 250
    original = np.arange(500) >= 50
    lucky = passed = 0
    for _ in range(20):  # each loses 2 points in truth
        rights = [
            np.where(original, rng.random(500) > 1 / 30, rng.random(500) < 0.1) for _ in range(8)
        ]
        answers = [
            np.where(right, truth, truth[::-1]).tolist() for right in (original, original, *rights)
        ]
        picked = verdicts(truth, *answers)[1:]
        lucky += any(verdict["drop"] <= 0.01 for verdict in picked)
        passed += any(verdict["passed"] for verdict in picked)
    assert lucky >= 10 and passed <= 3


def test_a_rare_class_that_vanishes_fails_the_guard():
    truth = ["rare"] * 4 + ["a", "b"] * 500
    (verdict,) = verdicts(truth, truth, ["a"] * 4 + truth[4:])
    assert verdict["drop"] < 0.01 and not verdict["passed"]
    assert verdict["classes_harmed"][0]["label"] == "rare"


def test_the_guard_has_no_row_that_trains_anything(model_folder, tickets, capsys):
    model, texts = headwise.load(model_folder), as_table([*dict(make_rows(600))])
    found = dividing.divide(model, (tickets, None, texts), Settings())
    assert {*found.guard.hashes} == {*model.splits.validation} and found.labelled
    assert {*found.taught.hashes} == {*model.splits.train}
    assert {*found.test.hashes} == {*model.splits.test}

    fresh = make_rows(80, seed=11)
    found = dividing.divide(
        model, (make_rows(600) + fresh, make_rows(600) + fresh, None), Settings()
    )
    assert "of --validation that trained the model" in capsys.readouterr().err
    assert not {*found.guard.hashes} & {*model.splits.train, *found.taught.hashes}

    with pytest.raises(headwise.InputError, match="rows that did not train the model"):
        dividing.divide(model, ({"text": found.taught.texts}, None, None), Settings())
    model.splits = None
    found = dividing.divide(model, (texts, None, None), Settings())
    assert "no record of the rows" in capsys.readouterr().err
    assert not found.labelled and {*found.guard.labels} == {*TOPICS}
    assert not {*found.guard.hashes} & {*found.taught.hashes}


@pytest.fixture(scope="module")
def careful(base, tmp_path_factory):
    """A model with a promised precision, and its data."""
    folder = tmp_path_factory.mktemp("careful")
    data = write_csv(folder / "data.csv", make_rows(1500))
    settings = {"epochs": 3, "learning_rate": 3e-3, "holdout": 0.4, "precision": 0.9}
    model = headwise.train(data, folder / "model", base=base, no_report=True, **settings)
    assert model.card.abstention.least_confidence
    return folder / "model", data


def test_the_search_keeps_the_fastest_that_passes(careful, tmp_path, monkeypatch):
    # By rule, since a clock would differ between runs: the student is the faster.
    monkeypatch.setattr(search, "rows_per_second", lambda m, _: 1e9 / m.runner.weight_bytes)
    monkeypatch.setattr(search, "_STUDENTS", 1)
    model = headwise.shrink(careful[0], tmp_path / "small", data=careful[1], max_drop=3)
    report, rules = model.report, model.card.abstention
    assert report["chosen"] == 2 and report["candidates"][1]["agreement"] > 0.95
    assert model.card.parts["classifier"].spec.encoder.layers == 1
    assert model.card.calibration != headwise.load(careful[0]).card.calibration
    assert rules.precision == 0.9 and rules.least_confidence == report["promise"]["threshold"]
    later = model.evaluate(make_rows(300, seed=4))
    assert later["metrics"]["accuracy"] > 0.93 and later["answered"]["coverage"] > 0.8
    assert model.evaluate(careful[1])["scored_rows"] == len(model.splits.test)
    assert (tmp_path / "small.report.html").read_text("utf-8").count("<circle") == 6


def test_a_smaller_model_that_is_no_faster_is_not_chosen():
    found = search.Search.__new__(search.Search)
    first = search.Tried(1, None, None, None, None, {"rows_per_second": 9}, {"passed": True})
    found.tried = [
        first,
        replace(first, number=2, facts={"rows_per_second": 8}),
        replace(first, number=3, facts={"rows_per_second": 99}, verdict={"passed": False}),
    ]
    assert found.best is first


def test_without_labels_the_promise_is_withdrawn(careful, tmp_path):
    done = command("shrink", careful[0], "--out", tmp_path / "small")
    assert "--precision 0.9 is withdrawn" in done.stderr and "not checked" in done.stdout
    rules = headwise.load(tmp_path / "small").card.abstention
    assert rules.precision is rules.least_confidence is None and rules.distance_limit


def test_if_nothing_passes_nothing_is_written(careful, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("headwise.exporting.quantising._largest_sums", lambda w: w[:, 0] + 1e9)
    monkeypatch.setattr(
        "headwise.exporting.int8.Int8Table.forward", lambda t, ids: 0.0 * t.rows[ids]
    )
    two_labels = [row for row in make_rows(300, seed=2) if row[1] != "account"]
    with pytest.raises(headwise.GuardError, match="nothing was written") as failure:
        headwise.shrink(
            careful[0], tmp_path / "s", data=two_labels, validation=make_rows(90, seed=8)
        )
    assert "No text shows 'account'" in capsys.readouterr().err
    assert [tried["passed"] for tried in failure.value.report["candidates"]] == [False]
    assert not list(tmp_path.iterdir())


@pytest.mark.hub
def test_int8_keeps_a_real_model_and_no_answer_depends_on_the_batch(public_data, tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model, original = headwise.shrink(name, tmp_path / "small"), headwise.load(name)
    texts = model.labelled(public_data / "sst2" / "validation.csv.gz")[0].texts[:100]
    texts.append(" ".join(texts[:30]))
    together = [row["scores"]["POSITIVE"] for row in model.predict(texts)]
    alone = [model.predict([text])[0]["scores"]["POSITIVE"] for text in texts]
    assert alone == pytest.approx(together, abs=1e-4)
    assert model.codec.agree(model.answers(texts), original.answers(texts)).mean() >= 0.97
    assert model.report["bytes"] < 0.3 * original.runner.weight_bytes
