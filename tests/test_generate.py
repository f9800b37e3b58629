"""Models that write, against transformers."""

import io
import json
import random
from collections import Counter

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from helpers import FILLER, VOCABULARY
from test_hub import LONG
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.testing import assert_close

import headwise
from headwise import InputError
from headwise.data.tokens import Windows
from headwise.hub import open_checkpoint
from headwise.models.device import training_dtype
from headwise.runtime.decoding import Steps
from headwise.runtime.searching import Searcher, best
from headwise.tasks.translating import writing_loss

WORDS = ["<pad>", "</s>", "<unk>", *VOCABULARY[8:32]]
_T5 = {
    "d_model": 32,
    "d_kv": 6,
    "d_ff": 40,
    "num_layers": 3,
    "num_decoder_layers": 2,
    "num_heads": 4,
}
_BART = {"d_model": 32, "max_position_embeddings": 64, "forced_eos_token_id": None} | {
    f"{side}_{key}": size + (side == "decoder") * (key == "layers")
    for side in ("encoder", "decoder")
    for key, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 40}.items()
}
SMALL = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}),
    "t5": ("t5", _T5),
    "flan": ("t5", _T5 | {"feed_forward_proj": "gated-gelu"}),
    "bart": ("bart", _BART),
    "marian": ("marian", _BART | {"scale_embedding": True, "activation_function": "swish"}),
}
RANDOM = random.Random(0)
PROMPTS = [" ".join(RANDOM.choices(FILLER, k=RANDOM.randint(1, 12))) for _ in range(12)]
SENTENCES = [
    "The house is wonderful.",
    "Two young men are playing football in the park while a dog watches them.",
    "Thank you!",
]


def their_model(name):
    kind = "CausalLM" if "gpt2" in str(name) else "Seq2SeqLM"
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name).eval()


@pytest.fixture(scope="module", params=SMALL)
def small(request, tmp_path_factory):
    """A random checkpoint that ends its outputs at various lengths."""
    (family, sizes), folder = SMALL[request.param], tmp_path_factory.mktemp(request.param)
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 0, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(WORDS), **ids, **sizes)
    torch.manual_seed(1)
    kind = "CausalLM" if family == "gpt2" else "Seq2SeqLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not (family == "marian" and "positions" in name):
            tensor.data += 0.2 * torch.randn_like(tensor)
    model.get_input_embeddings().weight.data *= 0.3
    model.get_input_embeddings().weight.data[1] *= 2
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if family != "gpt2":
        words.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    words.save(str(folder / "tokenizer.json"))
    return folder


def our_tokens(model, texts, **options):
    model = model.with_search(**options)
    return [o.tokens + [model.rules.end] * o.ended for o in model.runner(model.encode(texts))]


def their_tokens(theirs, prompts, **options):
    for prompt in prompts:
        (ids,) = theirs.generate(
            torch.tensor([prompt]), attention_mask=torch.ones(1, len(prompt)), **options
        )
        yield ids[1 if theirs.config.is_encoder_decoder else len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"beams": 3}, {"num_beams": 3}),
        (
            {"beams": 4, "length_penalty": 0.3, "no_repeat": 2, "min_new_tokens": 3},
            {"num_beams": 4, "length_penalty": 0.3, "no_repeat_ngram_size": 2, "min_new_tokens": 3},
        ),
    ],
)
def test_a_batch_gives_what_transformers_does_row_by_row(small, ours, theirs):
    model = headwise.load(small)
    expected = their_tokens(
        their_model(small), model.encode(PROMPTS).rows(), max_new_tokens=10, **theirs
    )
    assert our_tokens(model, PROMPTS, max_new_tokens=10, **ours) == list(expected)


def test_cached_uncached_and_packed_logits_agree(small):
    model, theirs = headwise.load(small), their_model(small)
    prompts, written = model.encode(PROMPTS[:3]).rows(), np.arange(3, 18).reshape(3, 5)
    steps, cached = Steps(model.runner.decoder, model.rules, prompts, True), []
    for tokens in written.T:
        cached.append(steps.next())
        steps.follow(tokens[:, None])
    total = 0
    for n, (prompt, target) in enumerate(zip(prompts, written.tolist(), strict=True)):
        if model.translates:
            logits = theirs(torch.tensor([prompt]), labels=torch.tensor([target])).logits[0]
        else:
            logits = theirs(torch.tensor([prompt + target])).logits[0, -6:-1]
        assert_close(torch.tensor(np.stack(cached)[:, n]), logits.log_softmax(1), atol=1e-4, rtol=0)
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction="sum")
    if model.translates:
        pairs = Windows.of(prompts), Windows.of(written.tolist())
        assert_close(writing_loss(model.runner.decoder.model, pairs, 0), total, atol=1e-3, rtol=0)


def test_an_export_is_the_same_model_for_both(small, tmp_path):
    out = tmp_path / small.name
    headwise.export(small, out, format="huggingface")
    model, again = headwise.load(small), headwise.load(out)
    expected = our_tokens(model, PROMPTS, max_new_tokens=6)
    assert again.card == model.card and our_tokens(again, PROMPTS, max_new_tokens=6) == expected
    prompts = transformers.AutoTokenizer.from_pretrained(out)(PROMPTS).input_ids
    assert list(their_tokens(their_model(out), prompts, max_new_tokens=6)) == expected
    with pytest.raises(InputError, match="writes text"):
        headwise.export(small, tmp_path / "onnx", format="onnx")


@pytest.mark.parametrize("small", ["gpt2", "flan"], indirect=True)
def test_int8_follows_the_model_in_any_batch(small, tmp_path):
    model, shrunk = headwise.load(small), headwise.shrink(small, tmp_path / "small")
    prompts, found = model.encode(PROMPTS).rows(), []
    for each in (model, shrunk):
        steps = Steps(each.runner.decoder, each.rules, prompts, True)
        steps.next()
        steps.follow(np.array([[4, 5], [6, 7]]), np.array([[1, 1], [8, 8]]), np.array([1, 8]))
        found.append(steps.next())
    assert np.abs(found[0] - found[1]).mean() < 0.2 * found[0].std()
    options = {"beams": 2, "max_new_tokens": 8}
    assert shrunk.generate(PROMPTS, **options) == [
        shrunk.generate([p], **options)[0] for p in PROMPTS
    ]


@pytest.mark.parametrize("small", ["gpt2"], indirect=True)
@pytest.mark.parametrize("options", [{"temperature": 0.7}, {"top_k": 3}, {"top_p": 0.6}])
def test_sampling_follows_the_distribution_and_the_seed(small, options):
    model = headwise.load(small)
    logits = their_model(small)(torch.tensor(model.encode(["my"]).rows())).logits[:, -1].detach()
    for warper in (
        transformers.TemperatureLogitsWarper(options.get("temperature", 1.0)),
        transformers.TopKLogitsWarper(options.get("top_k", 99)),
        transformers.TopPLogitsWarper(options.get("top_p", 1.0)),
    ):
        logits = warper(None, logits)
    drawn = Counter(
        t for (t,) in our_tokens(model, ["my"] * 3000, max_new_tokens=1, seed=0, **options)
    )
    shares, expected = (
        np.array([drawn[n] / 3000 for n in range(len(WORDS))]),
        logits.softmax(1)[0].numpy(),
    )
    assert shares == pytest.approx(expected, abs=0.03) and not shares[expected == 0].any()
    runs = [
        model.generate(PROMPTS[n:], seed=seed, **options) for n, seed in ((0, 1), (5, 1), (0, 2))
    ]
    assert runs[0][5:] == runs[1] and runs[0] != runs[2]
    assert "".join(model.write(PROMPTS[0], seed=1, **options)) == runs[0][0]
    with pytest.raises(InputError, match="choose"):
        model.generate("my", beams=2, **options)
    with pytest.raises(InputError, match="no setting 'num_beams'"):
        model.generate("my", num_beams=2)
    assert model.generate(["", "my"], min_new_tokens=1)[0] == ""


def test_finished_rows_leave_the_batch(small, monkeypatch):
    model, sizes, real = headwise.load(small), [], Steps.next
    monkeypatch.setattr(Steps, "next", lambda self: sizes.append(len(logs := real(self))) or logs)
    lengths = [
        len(tokens)
        for tokens in our_tokens(model, PROMPTS * 4, temperature=3, seed=0, max_new_tokens=40)
    ]
    assert sum(sizes) < 1.15 * sum(lengths) < 48 * max(lengths)


def test_rows_that_run_on_are_written_together_and_alike(small, monkeypatch):
    model, steps, real = headwise.load(small), [], Searcher._scores
    model.runner.decoder.most_rows, endless = 16, WORDS.index(VOCABULARY[9])

    def scores(self, cache, outputs):
        steps.append(logs := real(self, cache, outputs))
        logs[:, 1] = [-99 if endless in o.prompt or not o.tokens else 1 for o in outputs]
        return logs

    monkeypatch.setattr(Searcher, "_scores", scores)
    texts = [f"{VOCABULARY[9 + (n % 16 > 0)]} {VOCABULARY[11 + n % 7]}" for n in range(64)]
    together, count = model.generate(texts, max_new_tokens=30), len(steps)
    assert together == [model.generate([text], max_new_tokens=30)[0] for text in texts]
    assert (count < 80) == model.translates


@pytest.mark.parametrize("size", [3, 100, 1000, 32_128])
def test_the_best_tokens_are_found(size):
    scores = np.random.default_rng(size).normal(size=(9, size)).astype(np.float32)
    scores[0, -1] = 9
    assert best(scores, 8)[0].tolist() == np.argsort(-scores)[:, :8].tolist()


@pytest.mark.parametrize("small", ["t5"], indirect=True)
def test_t5_never_trains_in_fp16(small):
    spec = open_checkpoint(small).spec.encoder
    assert training_dtype(torch.device("cpu"), "fp16", spec) == torch.float32


@pytest.mark.parametrize("small", ["marian"], indirect=True)
def test_marians_sentencepiece_files(small, tmp_path):
    sides = {
        "source": ["Zwei Männer spielen Fußball im Park.", "Ein Hund läuft über die große Wiese."],
        "target": ["Two men play football in the park.", "A dog runs across the large meadow."],
    }
    pieces = ["</s>", "<unk>", ">>fr<<"]
    for side, texts in sides.items():
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts * 9),
            model_writer=(written := io.BytesIO()),
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        (tmp_path / f"{side}.spm").write_bytes(written.getvalue())
        learned = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
        pieces += learned.id_to_piece(list(range(3, len(learned))))
    ids = {piece: n for n, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (tmp_path / "vocab.json").write_text(json.dumps(ids))
    config = json.loads((small / "config.json").read_text()) | {"vocab_size": len(ids)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    files = (str(tmp_path / name) for name in ("source.spm", "target.spm", "vocab.json"))
    ours, theirs = open_checkpoint(tmp_path).tokenizer(), transformers.MarianTokenizer(*files)
    texts = [*sides["source"], *sides["target"], ">>fr<< Ein  Ｐark 北 "]
    assert ours.encode(texts[:2] + texts[4:]).rows() == theirs(texts[:2] + texts[4:]).input_ids
    assert ours.for_targets().encode(texts[2:4]).rows() == theirs(text_target=texts[2:4]).input_ids
    assert ours.decode(ours.for_targets().encode(texts).rows()[2]) == texts[2]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "beams"),
    [
        ("google-t5/t5-small", 1),
        ("google-t5/t5-small", 4),
        ("google/flan-t5-small", 1),
        ("distilbert/distilgpt2", 1),
        ("facebook/bart-base", 4),
    ],
)
def test_real_checkpoints_write_the_same_tokens(name, beams):
    prefix = "translate English to German: " * ("t5" in name)
    model, texts = headwise.load(name), [prefix + sentence for sentence in SENTENCES]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompts = tokenizer(texts).input_ids
    assert model.encode(texts).rows() == prompts
    expected = list(their_tokens(their_model(name), prompts, num_beams=beams, max_new_tokens=32))
    assert our_tokens(model, texts, beams=beams, max_new_tokens=32) == expected
    written = model.generate(SENTENCES[:1], beams=beams, max_new_tokens=32, prefix=prefix)
    assert written == tokenizer.batch_decode(expected[:1], skip_special_tokens=True)


@pytest.mark.hub
def test_int8_keeps_gpt2s_perplexity_despite_its_outliers(tmp_path):
    shrunk = headwise.shrink(
        "distilbert/distilgpt2", tmp_path / "small", validation=[LONG], max_drop=8
    )
    assert abs(shrunk.report["guard"]["drop"]) < 8


@pytest.mark.hub
def test_a_long_source_repeats_its_prefix_and_loses_nothing():
    model, prefix = headwise.load("google-t5/t5-small"), "translate English to German: "
    given = model.encode(
        [prefix + " ".join(SENTENCES * 40), "summarize: " + " ".join(SENTENCES * 40)]
    )
    texts = [model.tokenizer.decode(row) for row in given.rows()]
    assert texts[:120] == [prefix + sentence for sentence in SENTENCES * 40]
    assert 2 <= len(texts[120:]) <= 3 and given.lengths.max() <= 512
    assert " ".join(t.removeprefix("summarize: ") for t in texts[120:]) == " ".join(SENTENCES * 40)
    assert model.tokenizer.unknown_characters(["Grüße 北京北"]) == {"北": 2, "京": 1}
    lines = model.predict(
        ["A dog runs. It barks.\n\nA cat sleeps.", "你好 means hello."], prefix=prefix
    )
    assert lines[0]["prediction"].count(".") == 3 and "\n\n" in lines[0]["prediction"]
    assert [line["abstain_reason"] for line in lines] == [None, "unknown_characters"]
    with pytest.raises(InputError, match="lacks characters"):
        headwise.train(
            [(f"row {n * 'a'} {n**5}", "第一行") for n in range(60)],
            task="translate",
            base="google-t5/t5-small",
        )
