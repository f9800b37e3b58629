import json
import random

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from drawings import SHAPES, drawing, encoded, write_checkpoint, write_classes, write_clip
from helpers import command, make_rows, weights_of, write_csv
from sentence_transformers import SentenceTransformer
from servers import started

import headwise
from headwise import InputError
from headwise.data.matches import read_matches
from headwise.data.reading import Options
from headwise.metrics.retrieval import recalls
from headwise.tasks.contrasting import contrast

CAPTIONS = ["a bar", "a round disc on the ground"]


def made_up_pairs(count, seed=0):
    """Two languages, in which each word has one translation."""
    rng = random.Random(seed)
    meanings = [rng.sample(range(30), rng.randint(3, 6)) for _ in range(count)]
    return [
        (" ".join(f"w{n}x" for n in m), "".join(chr(0x4E00 + n) for n in m[::-1])) for m in meanings
    ]


def pretrain(data, out, **settings):
    return headwise.pretrain(data, out, objective="contrastive", device="cpu", **settings)


def clip_logits(folder, images):
    model = transformers.CLIPModel.from_pretrained(folder)
    texts = transformers.AutoTokenizer.from_pretrained(folder)(CAPTIONS, padding=True)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pixels = processor(images, return_tensors="pt")
    with torch.no_grad():
        return model(torch.tensor(texts["input_ids"]), **pixels).logits_per_image.numpy()


@pytest.mark.parametrize("end_of_text", [None, 2])
def test_clip_matches_transformers_and_comes_back_from_an_export(tmp_path, end_of_text):
    folder = write_clip(tmp_path / "clip", end_of_text)
    images = [drawing(shape, 0, (50, 37)) for shape in SHAPES]
    model, theirs = headwise.load(folder, device="cpu"), clip_logits(folder, images)
    cosines = model.embed(images) @ model.embed(CAPTIONS).T
    assert model.card.similarity_scale * cosines == pytest.approx(theirs, abs=1e-4)
    results = model.predict(images, labels=CAPTIONS, template="{}")
    chances = [[row["scores"][caption] for caption in CAPTIONS] for row in results]
    assert np.array(chances) == pytest.approx(torch.tensor(theirs).softmax(1).numpy(), abs=1e-4)
    headwise.export(folder, tmp_path / "out", format="huggingface")
    assert clip_logits(tmp_path / "out", images) == pytest.approx(theirs, abs=1e-4)


def test_a_tuned_clip_exports_and_each_tower_is_served(photos, tmp_path):
    flags = {"epochs": 2, "learning_rate": 1e-3, "template": "a {}"}
    report = pretrain(photos, tmp_path / "tuned", base=write_clip(tmp_path / "clip"), **flags)
    assert report["training"]["best_step"] > 0
    model, images = headwise.load(tmp_path / "tuned"), [drawing("bar", 0)]
    vectors = model.embed(images), model.embed(CAPTIONS)
    headwise.export(tmp_path / "tuned", tmp_path / "out", format="huggingface")
    ours = model.card.similarity_scale * vectors[0] @ vectors[1].T
    assert clip_logits(tmp_path / "out", images) == pytest.approx(ours, abs=1e-3)
    with started(tmp_path / "tuned") as client:
        image = client.call("/embed", encoded(images[0]), **{"Content-Type": "image/png"}).body
        texts = client.call("/embed", {"inputs": CAPTIONS}).body
    assert np.array(image + texts) == pytest.approx(np.vstack(vectors), abs=1e-4)


def test_unrelated_towers_learn_to_match_images_and_captions(base, photos, tmp_path):
    write_checkpoint(tmp_path / "vit", "ViT")
    words = dict(zip(SHAPES, ("late parcel", "invoice", "login email"), strict=True))
    rows = [(path, words[path.parent.name]) for path in sorted(photos.glob("*/*"))]
    data = write_csv(tmp_path / "captions.csv", rows, ("file", "caption"))
    towers = {"base": tmp_path / "vit", "second_base": base}
    pretrain(data, tmp_path / "dual", **towers, epochs=4, learning_rate=2e-3)
    fresh, model = write_classes(tmp_path / "new", 20, 500), headwise.load(tmp_path / "dual")
    assert model.evaluate(fresh, labels=words)["metrics"]["accuracy"] > 0.85
    with pytest.raises(InputError, match="trained or chose"):
        model.evaluate(data)


@pytest.mark.parametrize("towers", ["shared", "separate"])
def test_parallel_text_is_matched_from_scratch(tmp_path, towers):
    for name, side in zip("ab", zip(*made_up_pairs(700), strict=True), strict=True):
        (tmp_path / f"train.{name}").write_text("\n".join(side), "utf-8")
    flags = ["--objective=contrastive", "--arch=tiny", "--epochs=4", "--towers", towers, "--json"]
    out, files = tmp_path / "dual", sorted(tmp_path.glob("train.*"))
    result = command("pretrain", *files, "--out", out, *flags)
    assert json.loads(result.stdout)["towers"] == towers, result.stderr
    test = write_csv(tmp_path / "test.csv", made_up_pairs(100, 1), ("xx", "zh"))
    score = json.loads(command("evaluate", out, test, "--json").stdout)
    assert score["metrics"]["recall@1"] > 0.8 and score["candidates"] > 95
    firsts, seconds = map(list, zip(*made_up_pairs(100, 1), strict=True))
    model, second = headwise.load(out), {"tower": "second"} if towers == "separate" else {}
    named = {"target": seconds, "source": firsts}  # as the two files' sides are called
    assert model.evaluate(named)["metrics"] == score["metrics"]
    assert model.embed(named, text="target") == pytest.approx(model.embed(seconds, **second))
    nearest = (model.embed(firsts) @ model.embed(seconds, **second).T).argmax(axis=1)
    assert (nearest == np.arange(100)).mean() > 0.8


def test_sentences_alone_train_an_embedder_that_others_can_run(base, tickets, tmp_path):
    report = pretrain(tickets, tmp_path / "own", base=base, epochs=3, learning_rate=1e-3)
    assert report["text"] == ["text"] and report["training"]["best_step"] > 0
    texts = [text for text, _ in make_rows(3)]
    ours = headwise.load(tmp_path / "own").embed(texts)
    headwise.export(tmp_path / "own", tmp_path / "theirs", format="huggingface")
    theirs = SentenceTransformer(str(tmp_path / "theirs"), device="cpu")
    assert theirs.encode(texts) == pytest.approx(ours, abs=1e-4)
    headwise.export(tmp_path / "own", tmp_path / "onnx", format="onnx")
    inputs = theirs.tokenizer(texts, padding=True, return_tensors="np")
    (graph,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, dict(inputs))
    assert graph == pytest.approx(ours, abs=1e-4)
    tuned = headwise.train(tickets, base=tmp_path / "own", effort="quick", no_report=True)
    assert tuned.report["scored_on"] == "held_out_rows"


def test_a_small_budget_keeps_all_of_a_batchs_wrong_matches(tmp_path):
    pairs = dict(zip("ab", map(list, zip(*made_up_pairs(100), strict=True)), strict=True))
    recipe = {
        "arch": "tiny",
        "epochs": 1,
        "dropout": 0,
        "mixed_precision": "off",
        "optimizer": "adamw",
    }
    for name, budget in (("whole", 4096), ("parts", 32)):
        pretrain(pairs, tmp_path / name, token_budget=budget, **recipe)
    torch.testing.assert_close(
        *map(weights_of, (tmp_path / "whole", tmp_path / "parts")), atol=2e-3, rtol=0
    )


def test_a_text_file_holds_pairs_if_every_line_has_a_tab(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("".join(f"word {n}, and more\twort {n} und mehr\n" for n in range(30)))
    assert read_matches(path, Options(), None).paired
    path.write_text("one, two\nthree, four\tfive\n")
    assert read_matches(path, Options(), None).rows.texts == ["one, two", "three, four\tfive"]


def test_the_loss_is_clips_and_passes_over_other_right_matches():
    a, b = torch.nn.functional.normalize(torch.randn(2, 4, 8), dim=2)
    ids, logits, scale = np.arange(4), 10 * a @ b.T, torch.tensor(10.0)
    both = sum(torch.nn.functional.cross_entropy(z, torch.arange(4)) for z in (logits, logits.T))
    torch.testing.assert_close(contrast(a, b, ids, ids, scale) / 4, both / 2)
    captions, shared = torch.eye(2), np.array([0, 0, 1, 1])
    assert contrast(captions[shared], captions, ids, shared, scale) < 1e-3


def test_recall_counts_ranks_and_gives_a_collapsed_model_nothing():
    ids, vectors = np.arange(12), np.eye(12, dtype=np.float32)
    assert set(recalls(vectors * 0 + 1, vectors * 0 + 1, ids, ids).values()) == {0}
    queries = vectors + 2 * np.roll(vectors, 1, axis=1) * (ids < 3)[:, None]
    found = recalls(queries, vectors, ids, ids)
    assert (found["recall@1"], found["recall@5"]) == (0.75, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"towers": "separate"}, "need pairs"),
        ({"masks": "static"}, "does not apply"),
        ({"batch_size": 1}, "no wrong matches"),
        ({"text": ["text", "label", "text"]}, "one column"),
    ],
)
def test_a_bad_mix_is_refused(tickets, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        pretrain(tickets, tmp_path / "out", arch="tiny", **settings)
