import copy
import json
import random

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient, LayerIntegratedGradients
from drawings import drawing
from helpers import (
    FILLER,
    NO_TORCH,
    TEXTS,
    TOPICS,
    command,
    json_lines,
    make_rows,
    random_source,
    write_csv,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from servers import started

import headwise
from headwise import InputError, nn
from headwise.data.texts import pair
from headwise.data.words import with_only, word_bounds
from headwise.explaining.asking import Asker
from headwise.explaining.explainer import Explainer
from headwise.explaining.methods import METHODS, Scores, integrated_gradients
from headwise.explaining.summary import rationale_spans
from headwise.runtime.folder import Calibration

TEXT = "why is my parcel not late again today , please"
KEYWORDS = [word for words in TOPICS.values() for word in words]


@pytest.fixture(scope="module")
def model(model_folder):
    return headwise.load(model_folder, device="cpu")


def scores(explanation):
    return np.array([word["score"] for word in explanation["words"]])


def top_word(explanation):
    return explanation["words"][scores(explanation).argmax()]["text"]


def words_of(text):
    return [text[a:b] for a, b in word_bounds(text)]


def test_words_are_whole_in_any_script():
    assert words_of("Don't pay 3.50!!! 送餐太慢 é👍🏽") == [
        *("Don't", "pay", "3.50", "!!!", "送餐", "太慢", "é", "👍🏽")
    ]
    text = "a, b 送餐太慢"
    assert with_only(text, word_bounds(text).tolist(), [0, 2, 4]) == "a b 太慢"


@given(st.text("a1'. \n\u200d\u0301的好吃ねタ😀", max_size=20))
def test_words_cover_the_text_in_order(text):
    bounds = word_bounds(text).ravel().tolist()
    assert bounds == sorted(bounds)
    assert "".join("".join(words_of(text)).split()) == "".join(text.split())


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_gradient_methods_match_captum(family):
    source = random_source(family, "classify", layers=2)
    model, network = source.predictor(), source.model
    ids = torch.tensor(source.tokenizer.encode([TEXT]).ids[None]).long()
    asked = {"target": "a", "against": "b"}

    def margin(given):
        logits = network(given, torch.ones_like(ids).expand(len(given), -1)) / 0.7
        return logits[:, 0] - logits[:, 1]

    vectors = network.embeddings.tokens(ids).requires_grad_()
    theirs = InputXGradient(margin).attribute(vectors).sum(dim=2)[0, 1:-1].detach()
    ours = model.explain(TEXT, method="gradient-x-input", **asked)[0]
    np.testing.assert_allclose(scores(ours), theirs, rtol=1e-3, atol=1e-5)

    padded = torch.cat([ids[:, :1], 0 * ids[:, 1:-1], ids[:, -1:]], dim=1)
    paths = LayerIntegratedGradients(margin, network.embeddings.tokens)
    theirs = paths.attribute(ids, padded, n_steps=300).sum(dim=2)[0, 1:-1].detach().numpy()
    (row,) = Asker(model, "a", "b").ask([TEXT])
    finely = integrated_gradients(row.cases, model.insides(), error=1e-5)[0].units[0]
    np.testing.assert_allclose(finely, theirs, atol=5e-3 * np.abs(theirs).max())
    usual = model.explain(TEXT, method="integrated-gradients", **asked)[0]
    missed = abs(scores(usual).sum() / float(margin(ids) - margin(padded)) - 1)
    assert usual["completeness_error"] == pytest.approx(missed, abs=1e-3)
    assert missed < 0.05


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_a_token_without_presence_is_as_if_deleted(pooling):
    network = random_source("bert", "classify", layers=2, pooling=pooling).model
    ids, layout = torch.tensor([2, 9, 12, 15, 3, 2, 10, 11]), nn.Packed([5, 3])
    layout.presence = torch.tensor([1, 1, 1, 1, 1e-9, 1, 1, 1])
    shorter = network(ids[[0, 1, 2, 3, 5, 6, 7]], nn.Packed([4, 3]))
    torch.testing.assert_close(network(ids, layout), shorter, atol=1e-4, rtol=0)


def test_rollout_is_the_product_of_the_layers():
    source = random_source("bert", "classify", layers=3, pooling="first")
    ids = torch.tensor(source.tokenizer.encode([TEXT]).ids[None]).long()
    with nn.record_attention(source.model) as layers:
        source.model(ids)
    flow = identity = torch.eye(ids.shape[1])
    for weights in layers:
        flow = (weights[0].mean(dim=0) + identity) / 2 @ flow
    (ours,) = source.predictor().explain(TEXT, method="rollout")
    np.testing.assert_allclose(scores(ours), flow[0, 1:-1], rtol=1e-3)
    assert ours["special_share"] == pytest.approx(float(flow[0, 0] + flow[0, -1]), abs=1e-3)


def test_weighted_rollout_uses_the_gradient_of_the_attention_weights(monkeypatch):
    source, layers = random_source("bert", "classify", layers=2, pooling="first"), []
    (ours,) = source.predictor().explain(TEXT, method="gradient-rollout", target="a", against="b")

    def attend(mixer, q, k, v, mask, *_):
        layers.append(nn.attention_weights(q, k, mask).requires_grad_())
        return layers[-1] @ v

    monkeypatch.setattr(nn.FullAttention, "attend", attend)
    logits = source.model(torch.tensor(source.tokenizer.encode([TEXT]).ids[None]).long())[0] / 0.7
    flow = torch.eye(layers[0].shape[-1])
    for weights, slope in zip(
        layers, torch.autograd.grad(logits[0] - logits[1], layers), strict=True
    ):
        flow = flow + (weights * slope)[0].relu().mean(dim=0).detach() @ flow
    np.testing.assert_allclose(scores(ours), flow[0, 1:-1], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "rollout"])
def test_explanations_follow_the_weights(method, model):
    """They find the words that decide, and no longer do once the weights are drawn afresh."""
    texts = [text for text, _ in make_rows(30, seed=7)]
    scrambled = copy.deepcopy(model)
    torch.manual_seed(0)
    nn.initialise(scrambled.runner.model)
    trained, random_ = (
        m.explain(texts, method=method, keywords=KEYWORDS) for m in (model, scrambled)
    )
    alike = [spearmanr(scores(a), scores(b))[0] for a, b in zip(trained, random_, strict=True)]
    assert np.mean(alike) < 0.5
    if method not in ("gradient-x-input", "gradient-rollout"):
        found = [e.report["agreement"]["keywords"]["top_word_marked"] for e in (trained, random_)]
        assert found[0] > 0.9 > 0.7 > found[1]


def test_faithfulness_is_what_predict_gives(model):
    (row,), (predicted,) = model.explain(TEXT), model.predict(TEXT)
    assert row.items() >= predicted.items()
    figures, words = row["faithfulness"], TEXT.split()
    top = np.argsort(-scores(row), kind="stable")[: figures["top"]]
    assert {words[n] for n in top} == {"parcel", "late"}
    for name, kept in (
        ("whole", words),
        ("without_top", np.delete(words, top)),
        ("only_top", np.take(words, sorted(top))),
    ):
        chance = model.predict(" ".join(kept))[0]["scores"][row["target"]]
        assert figures[name] == pytest.approx(chance, abs=1e-4)
    assert figures["without_top"] < figures["without_random"]


def test_a_chosen_label_or_one_against_another(model):
    text = "my parcel box and the invoice price"
    assert top_word(model.explain(text, target="Billing")[0]) in TOPICS["billing"]
    ours, theirs = (
        model.explain(text, target=a, against=b)[0]
        for a, b in (("billing", "delivery"), ("delivery", "billing"))
    )
    np.testing.assert_allclose(scores(ours), -scores(theirs), atol=1e-4)
    with pytest.raises(InputError, match="no label 'x'"):
        model.explain(text, target="x")
    with pytest.raises(InputError, match="the same for every label"):
        model.explain(text, target="billing", method="rollout")


def test_auto_drops_a_method_that_measures_worse(model, monkeypatch):
    texts = [text for text, _ in make_rows(80, seed=3)]
    assert model.explain(texts).report["method"] == "blend"
    sound = METHODS["blend"]
    monkeypatch.setitem(METHODS, "blend", lambda *a: (Scores(-s.units) for s in sound(*a)))
    failing = model.explain(texts[:10], method="blend")
    assert [finding["kind"] for finding in failing.report["findings"]] == ["faithfulness"]
    assert "no better than random" in failing._repr_html_()
    report = model.explain(texts).report
    assert report["method"] != "blend"
    assert report["methods_tried"][report["method"]] > 0 > report["methods_tried"]["blend"]


@pytest.mark.parametrize("method", METHODS)
def test_a_long_document_is_explained_to_its_end(method, model):
    rng = random.Random(0)
    text = " ".join([*rng.choices(FILLER, k=600), "password login locked"])
    (row,) = model.explain(text, method=method, target=None if method == "rollout" else "account")
    assert [text[w["start"] : w["end"]] for w in row["words"]] == text.split()
    assert np.abs(scores(row)[-3:]).max() > 0
    if method in ("blend", "occlusion"):
        assert top_word(row) in TOPICS["account"]


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("multilabel", {}),
        ("regress", {}),
        ("regress", {"pairs": "apart"}),
        ("classify", {}),
        ("tag", {}),
    ],
)
def test_every_method_takes_every_task(task, changes):
    source = random_source("bert", task, **changes)
    if task == "regress":  # none is ever fitted a temperature
        source = source._replace(card=source.card.model_copy(update={"calibration": Calibration()}))
    model = source.predictor()
    paired = task == "classify" or changes
    texts = [pair(t, "北京 is late") if paired else t for t in TEXTS]
    data = [(t.first, t.second) for t in texts] if paired else [*texts, " "]
    predicted = model.predict(data)
    for method in (name for name in METHODS if not Explainer(model)._obstacle(name)):
        rows = model.explain(data, method=method)
        assert [row["prediction"] for row in rows] == [row["prediction"] for row in predicted]
        for text, row in zip(texts, rows, strict=False):
            sides = (text.first, text.second) if paired else (text,)
            for word in row["words"]:
                assert sides[word.get("side", 0)][word["start"] : word["end"]] == word["text"]
            for part in row.get("parts", [row]):
                assert np.isfinite(scores(part)).all()
                assert scores(part).any() or len(part["words"]) == 1
            if task == "regress":
                assert row["faithfulness"]["whole"] == pytest.approx(row["prediction"], abs=1e-3)
            if task == "tag":
                assert [p["text"] for p in row["parts"]] == [e["text"] for e in row["prediction"]]
        assert "<span" in rows._repr_html_()


@pytest.mark.hub
def test_each_translated_word_has_its_source():
    text = "translate English to German: The house is small. My dog sleeps."
    (row,) = headwise.load("google-t5/t5-small").explain(text)
    assert all(row["prediction"][p["start"] : p["end"]] == p["target"] for p in row["parts"])
    assert all(text[w["start"] : w["end"]] == w["text"] for w in row["words"])
    sources = {part["target"]: top_word(part) for part in row["parts"]}
    assert (sources["Haus"], sources["klein"], sources["Hund"]) == ("house", "small", "dog")


@pytest.mark.parametrize("method", ["auto", "integrated-gradients", "gradient-rollout"])
def test_an_image_is_explained_by_its_shape(method, image_model):
    image = drawing("disc", 700, (200, 100))
    found = headwise.load(image_model).explain(image, method=method)
    regions = found[0]["regions"]
    best = max(regions, key=lambda region: region["score"])
    assert (regions[-1]["right"], regions[-1]["bottom"]) == image.size
    assert 50 <= best["left"] < best["right"] <= 150
    assert 25 <= best["top"] < best["bottom"] <= 75
    assert found._repr_html_().count('class="region"') == len(regions)


def test_a_shrunk_model_is_explained_without_torch(shrunk_folder):
    done = command("explain", shrunk_folder, "--input", TEXT, "--json", prelude=NO_TORCH)
    (row,) = json.loads(done.stdout)["explanations"]
    assert row["method"] == "occlusion"
    assert top_word(row) in ("parcel", "late")
    with pytest.raises(InputError, match="takes occlusion"):
        headwise.load(shrunk_folder).explain(TEXT, method="rollout")


def test_a_file_gets_lines_and_a_summary(model, tmp_path):
    rows = [(t, next(w for w in t.split() if w in KEYWORDS)) for t, _ in make_rows(45, seed=5)]
    file = write_csv(tmp_path / "a.csv", [*rows, ("", "")], ("text", "words"))
    report = model.explain(file, out=tmp_path / "a.jsonl", rationale="words").report
    lines = json_lines(tmp_path / "a.jsonl")
    assert [(line["text"], line["input_words"]) for line in lines[:45]] == rows
    assert all(top_word(line) in TOPICS[line["prediction"]] for line in lines[:45])
    assert all({*report["words"][label][:3]} <= {*words} for label, words in TOPICS.items())
    agreement = report["agreement"]["rationales"]
    assert agreement["average_precision"] > 0.6 > 0.2 > agreement["words_marked"]
    assert len(model.explain(file, rows=3)) == 3
    for out, cause in ((file, "holds the input"), (tmp_path / "b.csv", "must be .jsonl")):
        with pytest.raises(InputError, match=cause):
            model.explain(file, out=out)


def test_rationales_come_as_passages_or_offsets():
    for cell in ("b c", "[2, 5]", '["b c"]', [[2, 5]], [{"start": 2, "end": 5}]):
        assert rationale_spans(cell, "a b c") == [(2, 5)]
    assert rationale_spans("x", "a b c") == rationale_spans(None, "a") == []
    assert rationale_spans([2, 99], "a b c") == []


def test_reliance_on_punctuation_fails_a_gate(train, model_folder, tmp_path):
    rows = [(f"{text} {'.,'[n % 2]}", "ab"[n % 2]) for n, (text, _) in enumerate(make_rows(500))]
    file = write_csv(tmp_path / "marks.csv", rows)
    found = {f["kind"]: f for f in train(file, learning_rate=2e-3).report["findings"]}
    assert found["punctuation"]["severity"] == "error"
    assert [found["words"]["evidence"]["words"][label][0] for label in "ab"] == [".", ","]
    done = command("explain", tmp_path / "model", file, "--rows", 30, "--fail-on", "error")
    assert (done.returncode, "error: punctuation" in done.stdout) == (1, True)
    sound = headwise.load(model_folder).explain(file, rows=30).report
    assert [finding["severity"] for finding in sound["findings"]] == ["info"]


def test_heads_that_are_fixed_or_idle_are_found():
    source = random_source("mpnet", "classify", layers=2)
    attention = source.model.stack.blocks[0].attention
    attention.positions.table.weight[1, 0] = 30  # the bucket of the token before
    attention.positions.table.weight[:, 1] = attention.qkv.weight[8:16] = attention.qkv.bias[
        8:16
    ] = 0
    attention.out.weight[:, 16:24] = 0
    attention.qkv.weight[16:32] *= 10
    texts = [text for text, _ in make_rows(40)]
    heads = source.predictor().explain(texts, method="occlusion", heads=True).report["heads"]
    assert [head["degenerate"] for head in heads[:4]] == [
        *("fixed on previous token", "the same on every input", False, False)
    ]
    assert heads[1]["entropy"] == pytest.approx(1, abs=1e-3)
    assert heads[0]["entropy"] < 0.2
    assert heads[2]["importance"] == 0 < heads[3]["importance"]
    assert heads[1]["stability"] > heads[3]["stability"]
    both = [[head[key] for head in heads] for key in ("importance", "estimated_importance")]
    assert spearmanr(*both)[0] > 0.6


def test_the_page_stands_alone_and_keeps_text_as_text(model, browser, tmp_path):
    hostile = "</script><img src=x onerror=alert(1)> my parcel 北京"
    model.explain([hostile, *TEXTS], out=tmp_path / "a.html", heads=True)
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))
    page.goto((tmp_path / "a.html").as_uri())
    assert hostile in page.inner_text(".explained")
    page.click("[aria-label='layer 1, head 1']")
    before = page.inner_html("#map")
    page.click("[aria-label='layer 2, head 2']")
    assert page.inner_text("#chosen").startswith("Layer 2, head 2")
    page.select_option("#input", "1")
    assert page.inner_html("#map") != before
    assert "parcel" in page.inner_text("#map")
    assert not trouble
    assert not page.query_selector("img")


def test_the_terminal_gets_colour_but_not_the_users_escapes(shrunk_folder):
    done = command(
        "explain",
        shrunk_folder,
        "--input",
        "parcel \x1b[2J late",
        env={"FORCE_COLOR": "1", "COLORTERM": "truecolor"},
    )
    assert "48;2;" in done.stdout
    assert "\x1b[2J" not in done.stdout


def test_the_server_explains(model, model_folder, browser):
    with started(model_folder) as server:
        reply = server.call("/explain?method=occlusion&target=billing", {"inputs": [TEXT]})
        (expected,) = model.explain(TEXT, method="occlusion", target="billing")
        np.testing.assert_allclose(
            scores(reply.body["explanations"][0]), scores(expected), atol=1e-3
        )
        for path, inputs, status in (
            ("/explain?method=x", TEXT, 422),
            ("/explain?out=a.html", TEXT, 422),
            ("/explain", "a " * 6000, 413),
            ("/explain", "config.json", 200),
        ):
            assert server.call(path, {"inputs": inputs}).status == status
        assert server.call("/explain", {"inputs": TEXT, "target": "billing"}).status == 422
        page = browser.new_page()
        page.goto(server.url)
        page.fill("textarea", TEXT)
        page.click("#explain")
        assert page.inner_text("#answer b").strip() == "delivery"
        assert page.locator("#answer span").all_inner_texts() == TEXT.split()
