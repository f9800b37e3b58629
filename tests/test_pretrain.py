import json
import math
import signal

import numpy as np
import pytest
import torch
import transformers
from helpers import command, make_rows, same_weights, write_csv
from torch.testing import assert_close

import headwise
from headwise import InputError
from headwise.data import corpus
from headwise.data.reading import Options
from headwise.data.tokenizing import Framing
from headwise.data.vocabulary import learn_tokenizer
from headwise.sources import open_source
from headwise.spec.settings import Settings
from headwise.tasks import pretraining
from headwise.tasks.corrupting import Masker, without_spans
from headwise.training.loop import Loop

LINES = ["my parcel is late again", "please help my password is locked", "why the invoice today"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "notes.txt"
    path.write_text("".join(f"{line}\n" for line in np.random.default_rng(0).choice(LINES, 900)))
    return path


@pytest.fixture
def pretrain(text, tmp_path):
    (arch := tmp_path / "arch.toml").write_text("width = 32\nlayers = 1")

    def run(objective, out="base", data=text, **settings):
        usual = {"epochs": 3, "max_length": 24, "device": "cpu", "mixed_precision": "off"}
        usual |= {} if "base" in settings else {"arch": arch}
        return headwise.pretrain(data, tmp_path / out, objective=objective, **usual | settings)

    return run


@pytest.mark.parametrize("objective", ["mlm", "mlm-nsp", "electra", "causal", "span"])
def test_each_objective_learns_and_gives_a_base(objective, pretrain, train, tmp_path):
    report = pretrain(objective)
    losses = [loss for _, loss in report["training"]["losses"]]
    assert losses[-1] < 0.6 * losses[0]
    assert report["metrics"]["loss"] < math.log(30)
    model = train(base=tmp_path / "base", epochs=4, no_report=True)
    assert model.report["metrics"]["accuracy"] > 0.8
    assert max(loss for _, loss in model.report["training"]["losses"]) < 1.3  # chance is 1.1
    assert not model.card.generation and model.card.origin.from_scratch


def test_a_causal_model_writes_what_it_read_past_its_context(pretrain, text, tmp_path):
    report = pretrain("causal", tokenizer="character", epochs=8)
    model = headwise.load(tmp_path / "base")
    (written,) = model.generate("my parcel is la", temperature=0, max_new_tokens=80)
    assert (
        len(written) == 80 and written.startswith("te again\n") and written.split("\n")[1] in LINES
    )
    assert model.evaluate(text)["metrics"]["loss"] == pytest.approx(
        report["metrics"]["loss"], abs=0.1
    )
    assert (
        model.tokenizer.decode(next(model.tokenizer.bare_ids(["北京 [SEP]🙂"]))) == "北京 [SEP]🙂"
    )


def test_masks_follow_berts_shares():
    masker = Masker(3, np.arange(4), np.arange(4, 10_000), 15)
    rng, window = np.random.default_rng(0), np.r_[1, 100:150, 2, 200:250, 2]
    shown, places = map(np.array, zip(*(masker(window, rng) for _ in range(2000)), strict=True))
    chosen = np.take_along_axis(shown, places, axis=1)
    assert (chosen == 3).mean() == pytest.approx(0.8, abs=0.01)
    assert (chosen == window[places]).mean() == pytest.approx(0.1, abs=0.01)
    assert (shown != window).sum() == (chosen != window[places]).sum()
    assert {*places.ravel()} == {*range(103)} - {0, 51, 102}


@pytest.mark.parametrize("masks", ["static", "dynamic"])
def test_static_masks_repeat_and_dynamic_ones_do_not(masks, pretrain, monkeypatch):
    real, seen = pretraining.Masked._masked, []

    def spy(self, windows, draws):
        shown, *rest = real(self, windows, draws)
        seen.extend(map(tuple, shown) if self.model.training else ())
        return shown, *rest

    monkeypatch.setattr(pretraining.Masked, "_masked", spy)
    pretrain("mlm", epochs=2, masks=masks)
    first, second = ({*half} for half in (seen[: len(seen) // 2], seen[len(seen) // 2 :]))
    assert first == second if masks == "static" else len(first & second) < 0.05 * len(first)


@pytest.mark.parametrize("length", [7, 31, 200])
def test_corrupted_spans_can_be_put_back(length):
    sentinels = list(range(-1, -20, -1))
    source, target = without_spans(np.arange(length), 0.15, sentinels, np.random.default_rng(0))
    spans = {
        part[0]: part[1:] for part in np.split(target, np.flatnonzero(np.array(target) < 0))[1:]
    }
    assert [n for token in source for n in spans.get(token, [token])] == list(range(length))
    assert sum(map(len, spans.values())) == round(0.15 * length) and all(map(len, spans.values()))


def test_a_checkpoint_goes_on_with_its_own_head_and_exports(base, pretrain, tmp_path, capsys):
    pretrain("mlm", "first", base=base, learning_rate=0.005)
    assert "no head for words" in capsys.readouterr().err
    headwise.export(tmp_path / "first", tmp_path / "hub", format="huggingface")
    ours = open_source(str(tmp_path / "first")).model
    theirs, ids = (
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "hub"),
        torch.arange(9)[None],
    )
    assert_close(ours.words(ours.written(ids)), theirs(ids).logits, atol=1e-4, rtol=0)
    report = pretrain("mlm", "second", base=tmp_path / "hub", epochs=0.2)
    assert report["training"]["losses"][0][1] < 3.2 and "no head" not in capsys.readouterr().err
    with pytest.raises(InputError, match="no head"):
        headwise.load(tmp_path / "first").predict(["late"])


@pytest.mark.parametrize("objective", ["electra", "causal"])
def test_a_resumed_run_ends_as_an_unbroken_one(objective, pretrain, tmp_path, monkeypatch):
    recipe, real = {"epochs": 1, "average": 0.6}, Loop._step
    pretrain(objective, "whole", **recipe)

    def step(self, rows):
        if self.state.step == 20:
            signal.raise_signal(signal.SIGINT)
        real(self, rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_step", step)
        pretrain(objective, **recipe)
    with pytest.raises(InputError, match="not what the run began with"):
        pretrain(objective, data=LINES * 400, resume=True, **recipe)
    pretrain(objective, resume=True, **recipe)
    assert same_weights(tmp_path / "whole", tmp_path / "base")


def test_a_corpus_streams_to_a_file_with_documents_kept_apart(tmp_path, monkeypatch):
    (plain := tmp_path / "a.txt").write_bytes("一,二\r\n\r\n三,四\r\n".encode("utf-16"))
    table = write_csv(tmp_path / "b.csv", [("five six", "x"), ("", "x"), ("seven", "y")])
    both = corpus.Corpus([plain, table], Options())
    tokenizer = learn_tokenizer(both.sample(), Settings(), "causal", Framing(8))
    stream, _ = both.tokens(tokenizer, 2, tmp_path / "ids")
    documents = np.split(stream, np.flatnonzero(stream == 2) + 1)[:-1]
    assert [tokenizer.decode(d.tolist()) for d in documents] == [
        "一,二\n\n三,四\n",
        "five six",
        "seven",
    ]
    assert isinstance(stream, np.memmap)
    monkeypatch.setattr(corpus, "_SAMPLE_CHARACTERS", 500)
    sample = corpus.Corpus({"text": [f"row {n}" for n in range(9999)]}, Options()).sample()
    assert sum(map(len, sample)) <= 500 and int(sample[-1].split()[1]) > 9000


@pytest.mark.parametrize(
    ("objective", "settings", "message"),
    [
        ("mlm", {"data": ["a few words"]}, "too little text"),
        ("mlm", {"data": [" "]}, "no text"),
        ("causal", {"arch": "linformer"}, "cannot be causal"),
        ("mlm", {"augment": True}, "--augment does not apply to pretrain"),
        ("guess", {}, "--objective"),
        (None, {}, "Give --objective"),
    ],
)
def test_bad_requests_are_refused(objective, settings, message, pretrain, tmp_path):
    with pytest.raises(InputError, match=message):
        pretrain(objective, **settings)
    assert not [*tmp_path.glob("*base*")]


def test_the_command(base, tmp_path):
    data = write_csv(tmp_path / "rows.csv", make_rows(300))
    start = ("pretrain", data, "--out", tmp_path / "out", "--base", base, "--epochs", 1)
    with pytest.raises(InputError, match="needs a causal model"):
        headwise.pretrain(data, tmp_path / "out", base=base, objective="causal")
    report = json.loads(command(*start, "--objective", "mlm", "--json").stdout)
    assert report["base"] == "small-bert" and report["metrics"]["perplexity"] > 1
