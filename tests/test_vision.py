import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from drawings import CONFIGS, drawing, write_checkpoint

import headwise
from headwise import nn
from headwise.data.pictures import Picture
from headwise.hub import open_checkpoint
from headwise.models.runner import inputs_of
from headwise.models.weights import skeleton
from headwise.spec.architecture import for_images

IMAGES = [drawing("bar", 0, (301, 233)), drawing("post", 1, (50, 90))]


def prepared(checkpoint, model):
    tokens = checkpoint.tokenizer().encode([Picture.of("a", image) for image in IMAGES])
    return inputs_of(model, tokens)[0]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "processor", "parameters"),
    [
        ("google/vit-base-patch16-224", "ViT", 86_567_656),
        ("facebook/dinov2-small", "Bit", 22_056_192),
        ("microsoft/swin-tiny-patch4-window7-224", "ViT", 28_288_354),
    ],
)
@torch.no_grad()
def test_published_models_match_transformers(name, processor, parameters):
    checkpoint = open_checkpoint(name)
    ours = checkpoint.model()
    prepare = getattr(transformers, f"{processor}ImageProcessorPil").from_pretrained(name)
    pixels = prepare(IMAGES, return_tensors="pt").pixel_values
    if checkpoint.labels:
        theirs = transformers.AutoModelForImageClassification.from_pretrained(name)(pixels).logits
        found = ours(prepared(checkpoint, ours))
        assert len({*headwise.load(name).labels}) == 1000
    else:
        theirs = transformers.AutoModel.from_pretrained(name)(pixels).last_hidden_state
        found = ours.token_vectors(prepared(checkpoint, ours))
    assert (found - theirs).abs().max() < 1e-4
    assert sum(weight.numel() for weight in ours.parameters()) == parameters


@pytest.mark.parametrize("size", [(32, 32), (50, 43)])
@pytest.mark.parametrize("family", CONFIGS)
def test_outputs_and_gradients_match_at_any_size(family, size, tmp_path):
    theirs, pixels = write_checkpoint(tmp_path, family), torch.randn(2, 3, *size).requires_grad_()
    options = {"interpolate_pos_encoding": True} if family == "ViT" else {}
    both = open_checkpoint(tmp_path).model()(pixels), theirs(pixels, **options).logits
    torch.testing.assert_close(*both, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(logits.square().sum(), pixels)[0] for logits in both]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_shifted_window_never_joins_opposite_edges():
    attention, x = nn.WindowAttention(8, 2, window=4, shifted=True), torch.randn(64, 8)
    x.requires_grad_()
    attention(x, nn.Grid(x, 8, 8))[0].sum().backward()
    assert x.grad.any(dim=1).nonzero().flatten().tolist() == [0, 1, 8, 9]


@pytest.mark.parametrize(("arch", "count"), [("vit", 86_567_656), ("swin", 28_288_354)])
def test_the_base_presets_are_the_published_models(arch, count):
    model = skeleton(for_images(f"{arch}+base", 32, {}))
    assert sum(weight.numel() for weight in model.parameters()) + 769_000 == count


@pytest.mark.parametrize("family", CONFIGS)
def test_a_trained_model_exports_to_transformers(family, photos, tmp_path):
    write_checkpoint(tmp_path / "base", family)
    settings = {"effort": "quick", "image_size": 48, "no_report": True, "device": "cpu"}
    model = headwise.train(photos, tmp_path / "m", base=tmp_path / "base", **settings)
    headwise.export(tmp_path / "m", tmp_path / "hf", format="huggingface")
    theirs = transformers.pipeline("image-classification", str(tmp_path / "hf"))(IMAGES)
    for row, ours in zip(theirs, model.predict(IMAGES), strict=True):
        assert {e["label"]: e["score"] for e in row} == pytest.approx(ours["scores"], abs=1e-3)


def test_swin_exports_to_graphs_of_any_batch(tmp_path):
    theirs, pixels = write_checkpoint(base := tmp_path / "base", "Swin"), torch.randn(5, 3, 32, 32)
    expected = theirs(pixels).logits.detach()
    for form in ("onnx", "pt2"):
        headwise.export(base, tmp_path / form, format=form)
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    found = session.run(["logits"], {"pixel_values": pixels.numpy()})[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    program = torch.export.load(tmp_path / "pt2" / "model.pt2").module()
    torch.testing.assert_close(program(pixel_values=pixels)[1], expected, atol=1e-4, rtol=0)
