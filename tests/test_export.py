import json
import zipfile

import numpy as np
import onnxruntime
import openvino
import pytest
import tokenizers
import torch
import transformers
from helpers import TEXTS, command, random_source
from safetensors.torch import load_file

import headwise
from headwise.data.texts import pair
from headwise.exporting.portable import write_portable
from headwise.hub.writing import write_checkpoint
from headwise.metrics.calibration import probabilities
from headwise.runtime.folder import Calibration
from headwise.runtime.running import run_all

PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))


def padded(folder, texts):
    """Inputs made only from what the export holds."""
    shapes = json.loads((folder / "export.json").read_text())["inputs"]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    apart = len(shapes["input_ids"]) == 3
    rows = tokenizer.encode_batch([t for both in texts for t in both] if apart else texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {name: np.array([getattr(row, fields[name]) for row in rows]) for name in shapes}
    return {name: a.reshape(len(texts), 2, -1) if apart else a for name, a in arrays.items()}


def expected(source, texts):
    """What the model says of each text, or of each token, in the order of its outputs."""
    model, texts = source.predictor(), [t if isinstance(t, str) else pair(*t) for t in texts]
    if source.card.task == "tag":
        logits = run_all(model.runner, model.tokenizer.encode(texts))
        return probabilities(logits, source.card.calibration.temperature)
    rows = model.results(model.outputs(texts), texts)
    if source.card.task == "regress":
        return np.array([row["prediction"] for row in rows])
    return np.array([[row["scores"][label] for label in model.labels] for row in rows])


def real(outputs, inputs):
    return outputs[np.asarray(inputs["attention_mask"]) == 1] if outputs.ndim == 3 else outputs


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [
        ("bert", "classify", {"pooling": "first"}),
        ("mpnet", "tag", {}),
        ("albert", "classify", {}),
        ("modernbert", "classify", {}),
    ],
)
def test_blocks_that_were_not_traced_have_their_own_weights(tmp_path, family, task, changes):
    source = random_source(family, task, layers=None if family == "albert" else 5, **changes)
    write_portable(*source[:3], "onnx", tmp_path)
    inputs = padded(tmp_path, TEXTS)
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert real(outputs[0], inputs) == pytest.approx(expected(source, TEXTS), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "task", "changes", "texts"),
    [
        ("bert", "classify", {"pooling": "first"}, PAIRS),
        ("mpnet", "multilabel", {"pooling": "max"}, TEXTS),
        ("roberta", "regress", {"pairs": "apart"}, PAIRS),
        ("modernbert", "tag", {}, TEXTS),
    ],
)
def test_graphs_are_right_at_shapes_that_were_not_traced(tmp_path, family, task, changes, texts):
    source = random_source(family, task, **changes)
    for form in ("onnx", "pt2"):
        write_portable(*source[:3], form, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    precise = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.compile_model(tmp_path / "model.onnx", "CPU", precise)
    program = torch.export.load(tmp_path / "model.pt2").module()
    for batch in (texts, texts[:1], texts[1:3]):
        inputs, wanted = padded(tmp_path, batch), expected(source, batch)
        by_torch = program(**{name: torch.from_numpy(a) for name, a in inputs.items()})
        for outputs in (session.run(None, inputs), compiled(inputs), [by_torch[0].detach()]):
            assert real(np.asarray(outputs[0]), inputs) == pytest.approx(wanted, abs=1e-4)
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        stored = b"".join(archive.read(name) for name in archive.namelist())
    for content in (stored, (tmp_path / "model.onnx").read_bytes()):
        assert b"site-packages" not in content and b"data.pkl" not in content


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [
        *((family, "classify", {}) for family in ("bert", "roberta", "distilbert", "modernbert")),
        *((f, task, {}) for f in ("electra", "albert") for task in ("classify", "tag")),
        *((family, "tag", {}) for family in ("bert", "mpnet", "modernbert")),
        *((f, "multilabel", {"pooling": "first"}) for f in ("bert", "mpnet", "modernbert")),
        ("distilbert", "regress", {}),
    ],
)
def test_transformers_gives_the_same_outputs(tmp_path, family, task, changes):
    source = random_source(family, task, **changes)
    write_checkpoint(*source[:3], tmp_path)
    kind = "Token" if task == "tag" else "Sequence"
    model, loading = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(loading.values())
    assert list(model.config.id2label.values()) == source.predictor().codec.outputs
    texts = TEXTS if task == "tag" else PAIRS
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    logits = model(**inputs).logits.detach()
    outputs = {"multilabel": logits.sigmoid(), "regress": logits[:, 0]}.get(
        task, logits.softmax(-1)
    )
    assert real(outputs.numpy(), inputs) == pytest.approx(expected(source, texts), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "changes", "field"),
    [
        ("bert", {"pooling": "max"}, "pooling"),
        ("mpnet", {}, "pooling"),
        ("bert", {"pairs": "apart"}, "pairs"),
        ("bert", {"centre": False}, "centre"),
        ("scratch", {}, "pre_norm"),
    ],
)
def test_what_transformers_cannot_express_is_named(tmp_path, family, changes, field):
    with pytest.raises(headwise.InputError, match=f"this model's {field} ="):
        write_checkpoint(*random_source(family, "classify", **changes)[:3], tmp_path)


def test_a_checkpoint_keeps_a_taggers_penalty_and_each_threshold(tmp_path):
    def config_and_bias(task, **calibration):
        model, card, tokenizer, *_ = random_source("bert", task)
        card = card.model_copy(update={"calibration": Calibration(**calibration)})
        write_checkpoint(model, card, tokenizer, tmp_path)
        bias = load_file(tmp_path / "model.safetensors")["classifier.bias"].clone()
        return transformers.AutoConfig.from_pretrained(tmp_path), bias

    change = config_and_bias("tag", outside_penalty=2)[1] - config_and_bias("tag")[1]
    assert change.tolist() == pytest.approx([-2, 0, 0, 0, 0, 0, 0])
    config, _ = config_and_bias("multilabel", thresholds=[0.1, 0.2, 0.3])
    assert config.task_specific_params["thresholds"] == {"a": 0.1, "b": 0.2, "北": 0.3}


def test_a_trained_model_goes_to_a_pipeline_through_the_command(model_folder, tmp_path):
    out = tmp_path / "exported"
    done = command("export", model_folder, "--format", "huggingface", "--out", out, "--json")
    assert "model.safetensors" in json.loads(done.stdout)["files"], done.stderr
    ours = headwise.load(model_folder).predict(TEXTS)
    theirs = transformers.pipeline("text-classification", str(out))(TEXTS)
    assert [row["label"] for row in theirs] == [row["prediction"] for row in ours]
    assert [r["score"] for r in theirs] == pytest.approx([r["confidence"] for r in ours], abs=1e-4)

    # Its head is now transformers' own, which goes out again as it came in.
    headwise.export(out, tmp_path / "again", format="huggingface")
    assert json.loads((tmp_path / "again" / "config.json").read_text())["num_hidden_layers"] == 3
    back = [row["confidence"] for row in headwise.load(tmp_path / "again").predict(TEXTS)]
    assert back == pytest.approx([row["confidence"] for row in ours], abs=1e-4)


def test_an_export_replaces_nothing_unasked(model_folder, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(headwise.InputError, match="--overwrite"):
        headwise.export(model_folder, tmp_path, format="huggingface")
    with pytest.raises(headwise.InputError, match="holds the input"):
        headwise.export(model_folder, model_folder, format="onnx", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
