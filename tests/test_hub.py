import json
import shutil
import socket

import numpy as np
import pytest
import torch
import transformers
from helpers import command
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import headwise
from headwise import InputError, nn
from headwise.data.texts import pair
from headwise.data.tokenizing import Framing
from headwise.hub import open_checkpoint
from headwise.models.runner import TorchRunner
from headwise.models.weights import fill, skeleton
from headwise.runtime.running import run_all

SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
SMALL = {
    "bert": SIZES,
    "roberta": SIZES,
    "xlm-roberta": SIZES,
    "mpnet": SIZES,
    "electra": SIZES | {"embedding_size": 16},
    "albert": SIZES | {"embedding_size": 16},
    "distilbert": {"dim": 32, "n_layers": 3, "n_heads": 4, "hidden_dim": 48},
    "modernbert": SIZES
    | {"local_attention": 8, "classifier_pooling": "mean", "pad_token_id": 1}
    | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0),
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REAL = [
    MINILM,
    SST2,
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "albert/albert-base-v2",
]
LONG = (
    "I ordered a desk lamp on the third of March and paid extra for quick delivery. The courier "
    "never rang the bell, yet the tracking page says that nobody was home. When the box finally "
    "came, nine days later, one corner was crushed and the glass shade had cracked. Your agent "
    "promised a replacement by Friday, then closed my ticket without sending anything. Since then "
    "I have been charged a second time, locked out of my account, and asked to rate the service. "
    "Please refund both payments, collect the broken lamp from my office on any weekday morning, "
    "and tell me why a simple purchase has taken a month, four emails and two long phone calls."
)
TEXTS = ["Where is my card?", "外卖太慢了，Größe passt nicht 🙂", LONG]
# On this, fp32 rounding alone moves transformers' own RoBERTa by 3e-3 between its two kernels.
ILL_CONDITIONED = "It was late, and then it broke. " * 20


@pytest.mark.parametrize("family", SMALL)
def test_logits_and_gradients_match_on_small_random_models(family, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=50, num_labels=3, **SMALL[family])
    theirs = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for parameter in theirs.parameters():  # norms and biases too, or a swap of two would pass
        parameter.data += 0.1 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path)
    checkpoint = open_checkpoint(tmp_path)
    ours = checkpoint.model()

    lengths, targets = [150, 3, 20, 21], torch.tensor([0, 2, 1, 1])
    mask = torch.arange(150) < torch.tensor(lengths)[:, None]
    ids = torch.randint(4, 50, mask.shape).masked_fill(~mask, config.pad_token_id)
    expected = theirs(input_ids=ids, attention_mask=mask.long()).logits
    logits = ours(ids[mask], nn.Packed(lengths))
    assert_close(logits, expected, atol=1e-5, rtol=0)
    assert_close(ours(ids, mask), expected, atol=1e-5, rtol=0)

    for output in (logits, expected):
        torch.nn.functional.cross_entropy(output, targets).backward()
    prefix = checkpoint.family.prefix
    gradients = {name.removeprefix(prefix): p.grad for name, p in theirs.named_parameters()}
    for name, parameter in ours.named_parameters():
        parts = [
            gradients.pop(part) for part in checkpoint.family.their_names(name, checkpoint.spec)
        ]
        assert_close(parameter.grad, torch.cat(parts), atol=1e-5, rtol=1e-4, msg=name)
    assert not gradients


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize(
    ("dtype", "texts", "tolerance"),
    [(torch.float32, TEXTS, 1e-4), (torch.float64, [TEXTS[0], ILL_CONDITIONED], 1e-5)],
    ids=["fp32", "fp64"],
)
def test_real_checkpoints_match_transformers(name, dtype, texts, tolerance):
    checkpoint = open_checkpoint(name)
    ours, tokens = checkpoint.model().to(dtype), checkpoint.tokenizer().encode(texts)
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    mask = batch["attention_mask"].bool()
    assert tokens.ids.tolist() == batch["input_ids"][mask].tolist()
    theirs = transformers.AutoModel.from_pretrained(name).to(dtype)
    with torch.inference_mode():
        expected = theirs(batch["input_ids"], batch["attention_mask"]).last_hidden_state[mask]
        packed = ours.token_vectors(torch.from_numpy(tokens.ids), nn.Packed(tokens.lengths))
        padded = ours.token_vectors(batch["input_ids"], mask)[mask]
    assert_close(packed, expected, atol=tolerance, rtol=0)
    assert_close(padded, expected, atol=tolerance, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", [MINILM, "FacebookAI/roberta-base"])
def test_a_row_is_the_same_alone_and_beside_long_ones(name):
    checkpoint = open_checkpoint(name)
    runner = TorchRunner(checkpoint.model())
    texts = ["Where is it?", "word " * 253, "word" + " word" * 509]
    tokens = checkpoint.tokenizer(Framing(512)).encode(texts)
    assert tokens.lengths[2:].tolist() == [512]
    alone = np.concatenate([runner(tokens.take(np.array([row]))) for row in range(3)])
    assert runner(tokens) == pytest.approx(alone, abs=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_pooling_matches_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    checkpoint, theirs = open_checkpoint(name), SentenceTransformer(name, device="cpu")
    tokens = checkpoint.tokenizer(Framing(theirs.max_seq_length, truncate=True)).encode(TEXTS)
    vectors = run_all(TorchRunner(checkpoint.model()), tokens)
    assert vectors == pytest.approx(theirs.encode(TEXTS), abs=1e-4)


@pytest.mark.hub
def test_a_hub_classifier_predicts_as_the_pipeline_does():
    expected = transformers.pipeline("text-classification", SST2, device="cpu")(TEXTS)
    for ours, theirs in zip(headwise.load(SST2).predict(TEXTS), expected, strict=True):
        assert ours["prediction"] == theirs["label"]
        assert ours["confidence"] == pytest.approx(theirs["score"], abs=1e-4)


@pytest.mark.parametrize("family", SMALL)
def test_heads_for_masked_tokens_match_on_small_random_models(family, tmp_path):
    config = transformers.AutoConfig.for_model(family, vocab_size=50, **SMALL[family])
    theirs = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for parameter in theirs.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path)
    checkpoint, ids = open_checkpoint(tmp_path), torch.arange(4, 24).view(2, 10)
    ours = fill(skeleton(spec := checkpoint.with_words()), checkpoint.weights(spec), family)
    assert_close(ours.words(ours.written(ids)), theirs(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", SMALL)
def test_heads_for_tokens_match_on_small_random_models(family, tmp_path):
    config = transformers.AutoConfig.for_model(family, vocab_size=50, num_labels=3, **SMALL[family])
    theirs = transformers.AutoModelForTokenClassification.from_config(config).eval()
    theirs.save_pretrained(tmp_path)
    ids = torch.arange(4, 24).view(2, 10)
    assert_close(open_checkpoint(tmp_path).model()(ids), theirs(ids).logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("problem", "outputs", "task"),
    [("multi_label_classification", 3, "multilabel"), ("regression", 1, "regress")],
)
def test_a_checkpoints_problem_type_is_its_task(base, copy, problem, outputs, task):
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, problem_type=problem, num_labels=outputs
    )
    theirs.save_pretrained(copy)
    model, rows = headwise.load(copy), [("my parcel", "is late today")]
    tokens = transformers.AutoTokenizer.from_pretrained(copy)(rows, return_tensors="pt")
    logits, (result,) = theirs(**tokens).logits[0].detach(), model.predict(rows)
    assert model.card.task == task
    if task == "regress":
        assert result["prediction"] == pytest.approx(logits.item(), abs=1e-5)
    else:
        assert [*map(result["scores"].get, model.labels)] == pytest.approx(
            logits.sigmoid(), abs=1e-5
        )


@pytest.mark.hub
@pytest.mark.parametrize("name", [*REAL, MULTILINGUAL])
def test_a_pair_is_laid_out_as_transformers_does(name):
    ours = open_checkpoint(name).tokenizer().encode([pair(*TEXTS[:2])])
    assert (
        ours.ids.tolist() == transformers.AutoTokenizer.from_pretrained(name)(*TEXTS[:2]).input_ids
    )


@pytest.mark.hub
def test_a_hub_tagger_finds_what_the_pipeline_does_also_at_token_5000():
    name, text = "dslim/bert-base-NER", "🙂 Angela Merkel met the Siemens board in New York."
    theirs = transformers.pipeline("ner", name, aggregation_strategy="first", device="cpu")(text)
    filler = f"{LONG} " * 36
    near, far = headwise.load(name).predict([text, filler + text])
    expected = [(span["start"], span["end"], span["entity_group"]) for span in theirs]
    assert [(s["start"], s["end"], s["label"]) for s in near["prediction"]] == expected
    assert [
        (s["start"] - len(filler), s["end"] - len(filler), s["label"]) for s in far["prediction"]
    ] == expected
    assert len(expected) == 3


@pytest.mark.hub
def test_a_taggers_tokens_do_not_straddle_chinese_characters():
    tokenizer = open_checkpoint(MULTILINGUAL).tokenizer(Framing(64, False, False, True, True))
    tokens = tokenizer.encode(["我们在北京大学见了Anna。"])
    assert len({*tokens.anchors.tolist()} - {-1}) == 11


@pytest.mark.hub
@pytest.mark.parametrize("name", [*REAL, MULTILINGUAL])
def test_special_tokens_in_a_text_stay_text(name):
    tokenizer = open_checkpoint(name).tokenizer()
    specials = {*tokenizer.encode([""]).ids.tolist()}
    ids = tokenizer.encode(["a [SEP] b </s> c<s>d [CLS] </s></s>"]).ids.tolist()
    assert len(specials) == 2 and not specials & {*ids[1:-1]}


@pytest.mark.hub
def test_stored_padding_and_truncation_do_not_apply():
    checkpoint = open_checkpoint(MINILM)
    assert json.loads((checkpoint.folder / "tokenizer.json").read_bytes())["truncation"]
    tokens = checkpoint.tokenizer(Framing(512)).encode(["hello", "word " * 300])
    assert tokens.lengths.tolist() == [3, 302]


@pytest.fixture
def copy(base, tmp_path):
    return shutil.copytree(base, tmp_path / "copy")


def edit_tensors(folder, edit):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    save_file(edit(tensors), folder / "model.safetensors")


def assert_same_model(first, second):
    assert_close(*(open_checkpoint(folder).model().state_dict() for folder in (first, second)))


def test_old_tensor_names_load(base, copy):
    def old(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    edit_tensors(copy, lambda tensors: {f"bert.{old(name)}": t for name, t in tensors.items()})
    assert_same_model(base, copy)


def test_shards_load(base, tmp_path):
    transformers.AutoModel.from_pretrained(base).save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_model(base, tmp_path)


def test_a_bin_file_loads_but_only_tensors(base, copy):
    (copy / "model.safetensors").unlink()
    torch.save(load_file(base / "model.safetensors"), copy / "pytorch_model.bin")
    assert_same_model(base, copy)
    torch.save({"weight": json.JSONDecoder}, copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than plain tensors"):
        open_checkpoint(copy).model()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda t: {k: v for k, v in t.items() if "1.output.dense.b" not in k},
            "lacks.*1.output.dense",
        ),
        (lambda t: t | {"encoder.extra.weight": torch.ones(1)}, "unknown.*encoder.extra.weight"),
        (lambda t: t | {"embeddings.LayerNorm.bias": torch.ones(3)}, r"norm.bias.*\[3\]"),
    ],
)
def test_a_wrong_tensor_is_named(copy, edit, message):
    edit_tensors(copy, edit)
    with pytest.raises(InputError, match=message):
        open_checkpoint(copy).model()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model_type", "mamba", "family 'mamba'"),
        ("hidden_act", "mish", "hidden_act = 'mish'"),
        ("position_embedding_type", "relative_key", "position_embedding_type = 'relative_key'"),
        ("is_decoder", True, "is_decoder = True"),
        ("hidden_size", None, "lacks 'hidden_size'"),
        ("num_attention_heads", 5, "5 heads do not divide"),
    ],
)
def test_a_wrong_config_value_is_named(copy, key, value, message):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {key: value}))
    with pytest.raises(InputError, match=message):
        open_checkpoint(copy)


def test_an_unknown_sentence_module_is_named(copy):
    (copy / "modules.json").write_text('[{"path": "2_Dense", "type": "models.Dense"}]')
    with pytest.raises(InputError, match=r"models\.Dense"):
        open_checkpoint(copy)


def test_a_base_without_a_head_does_not_predict(base):
    with pytest.raises(InputError, match="no head"):
        headwise.load(base).predict(["late"])


@pytest.fixture
def silent_hub():
    """A local server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server, {"HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}"}


@pytest.mark.parametrize("listening", [True, False])
def test_a_stalling_or_absent_hub_names_the_ways_out(silent_hub, listening, tickets, tmp_path):
    server, env = silent_hub
    if not listening:
        server.close()
    env |= {"HF_HOME": str(tmp_path / "empty")}
    result = command("train", tickets, "--out", tmp_path / "model", env=env)
    assert result.returncode == 2
    assert "HF_ENDPOINT" in result.stderr and "give its folder" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.hub
def test_a_cached_model_needs_no_network(silent_hub):
    open_checkpoint(SST2)
    server, env = silent_hub
    assert command("predict", SST2, "--input", "superb", env=env).stdout.startswith("POSITIVE")
    server.setblocking(False)
    with pytest.raises(BlockingIOError):  # nobody connected
        server.accept()
