import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import NO_TORCH, TEXTS, command, json_lines, make_rows, write_csv
from sentence_transformers import SentenceTransformer
from servers import started

import headwise
from headwise import GuardError, InputError
from headwise.data import table
from headwise.hub.fetch import ALIASES
from headwise.hub.sentences import sentence_files
from headwise.spec.architecture import from_scratch

LONG = "my parcel is late " * 10 + "refund the invoice " * 100


@pytest.fixture(scope="module")
def sentences(base, tmp_path_factory):
    """The base, as a sentence-transformers model that reads 16 tokens."""
    folder = shutil.copytree(base, tmp_path_factory.mktemp("embedders") / "sentences")
    return with_pooling(folder, pooling="mean", normalize=True)


def with_pooling(folder, **how):
    spec = from_scratch("tiny", "encoder", 9, 16).model_copy(update=how)
    spec = spec.model_copy(update={"encoder": spec.encoder.model_copy(update={"width": 32})})
    for name, values in sentence_files(spec, 16).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(values))
    return folder


@pytest.mark.hub
@pytest.mark.parametrize("name", ALIASES)
def test_real_models_match_sentence_transformers(name):
    texts = [*TEXTS, "", "  Café ☕ déjà vu \n", LONG, "مرحبا بالعالم"]
    theirs = SentenceTransformer(ALIASES[name], device="cpu").encode(texts)
    assert headwise.load(name, device="cpu").embed(texts) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("pooling", ["first", "max", "last"])
def test_a_models_own_pooling_length_and_prompt_apply(base, tmp_path, pooling, capsys):
    folder = with_pooling(shutil.copytree(base, tmp_path / "own"), pooling=pooling)
    prompts = {"prompts": {"ask": "please help "}, "default_prompt_name": "ask"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    texts = [*TEXTS[:2], LONG]
    theirs = SentenceTransformer(str(folder), device="cpu").encode(texts)
    assert headwise.load(folder, device="cpu").embed(texts) == pytest.approx(theirs, abs=1e-4)
    assert "1 of 3 texts ran past the model's 16 tokens" in capsys.readouterr().err


def test_an_unread_script_is_warned_of(sentences, capsys):
    headwise.load(sentences).embed(["أين طلبي؟"])
    assert "cannot read Arabic script" in capsys.readouterr().err


def test_whole_reads_the_end_of_a_long_text(sentences):
    model, texts = headwise.load(sentences), [LONG, LONG[:200] + "password login " * 100]
    cut, whole = model.embed(texts), model.embed(texts, whole=True)
    assert cut[0] == pytest.approx(cut[1], abs=1e-6) and np.abs(whole[0] - whole[1]).max() > 1e-2
    assert np.linalg.norm(whole, axis=1) == pytest.approx(1, abs=1e-5)
    assert model.embed(["late"], prefix="my ") == pytest.approx(model.embed(["my late"]))


def test_files_hold_every_row_in_order_and_shards_join_up(
    sentences, tickets, tmp_path, monkeypatch
):
    model, texts = headwise.load(sentences), [text for text, _ in make_rows(600)]
    expected = model.embed(texts)
    assert command("embed", sentences, tickets, "--out", tmp_path / "all.npy").returncode == 0
    assert np.load(tmp_path / "all.npy") == pytest.approx(expected, abs=1e-5)
    monkeypatch.setattr(table, "CHUNK_ROWS", 100)
    for n in range(1, 8):
        model.embed_to(tickets, tmp_path / f"{n}.parquet", shard=f"{n}/7")
    joined = pq.read_table([tmp_path / f"{n}.parquet" for n in range(1, 8)]).to_pydict()
    assert joined["text"] == texts and [*joined] == ["text", "label", "embedding"]
    assert np.array(joined["embedding"]) == pytest.approx(expected, abs=1e-5)
    model.embed_to(["late"], tmp_path / "none.npy", shard="1/2")
    assert np.load(tmp_path / "none.npy").shape == (0, 32)
    for out, options, cause in (
        ("all.npy", {}, "exists"),
        ("a.csv", {}, "must end in .npy"),
        ("a.npy", {"shard": "0/2"}, "from 1 to N"),
        ("a.npy", {"tower": "second"}, "two towers"),
    ):
        with pytest.raises(InputError, match=cause):
            model.embed_to(tickets, tmp_path / out, **options)


def test_shards_of_predictions_join_up(model_folder, tickets, tmp_path):
    for n in (1, 2):
        flags = "--shard", f"{n}/2", "--out", tmp_path / f"{n}.jsonl"
        assert command("predict", model_folder, tickets, *flags).returncode == 0
    rows = [row for n in (1, 2) for row in json_lines(tmp_path / f"{n}.jsonl")]
    whole = headwise.load(model_folder).predict(tickets)
    assert [row["text"] for row in rows] == [text for text, _ in make_rows(600)]
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in whole]


def test_a_shrunk_embedder_is_guarded_and_serves_without_torch(sentences, tickets, tmp_path):
    small = headwise.shrink(sentences, tmp_path / "small", data=tickets)
    exact, shrunk = (m.embed([*TEXTS, LONG]) for m in (headwise.load(sentences), small))
    assert (exact * shrunk).sum(axis=1).min() > 0.99 and small.report["guard"]["scores"][1] < 1
    with started(tmp_path / "small", prelude=NO_TORCH) as client:
        served = client.call("/embed", {"inputs": [*TEXTS, LONG]}).body
    assert np.array(served) == pytest.approx(shrunk, abs=1e-5)
    with pytest.raises(GuardError):
        headwise.shrink(sentences, tmp_path / "none", data=tickets, max_drop=0)
    assert not (tmp_path / "none").exists()


@pytest.mark.hub
def test_int8_keeps_each_vector_of_a_real_model(tmp_path):
    texts = [text for text, _ in make_rows(100)]
    small = headwise.shrink("english", tmp_path / "small")
    assert (small.embed(texts) * headwise.load("english").embed(texts)).sum(axis=1).min() > 0.99


@pytest.mark.hub
def test_names_alone_classify(tmp_path):
    rows = [("The striker scored twice", "sport"), ("Shares fell as profits shrank", "business")]
    rows += [("他吃了一碗面条", "food_and_drink")]
    labels = "sport，business,food_and_drink"
    model = headwise.load("multilingual", device="cpu")
    results = model.predict([text for text, _ in rows], labels=labels)
    assert [row["prediction"] for row in results] == [label for _, label in rows]
    data = write_csv(tmp_path / "rows.csv", rows)
    assert model.evaluate(data, labels=labels)["metrics"]["accuracy"] == 1
    (row,) = model.predict(["Goal!"], labels={"a": "cooking", "b": "football"})
    assert row["prediction"] == "b" and sum(row["scores"].values()) == pytest.approx(1)


def test_labels_are_checked(sentences, model_folder):
    model = headwise.load(sentences)
    for options, cause in (
        ({}, "--labels a,b,c"),
        ({"labels": "a"}, "two names"),
        ({"labels": "a=slow, late,b=price"}, "Put ; between"),
        ({"labels": "a,b,a"}, "more than once"),
        ({"labels": "a,b", "template": "about"}, "where the name goes"),
    ):
        with pytest.raises(InputError, match=cause):
            model.predict(["late"], **options)
    assert model.with_labels("a=slow, late;b").labels == ["a", "b"]
    with pytest.raises(InputError, match="its own labels"):
        headwise.load(model_folder).predict(["late"], labels="a,b")
