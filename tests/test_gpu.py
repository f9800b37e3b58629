"""The paths that a GPU takes. Those marked `gpu` need one; the others stand in for its kernel."""

import json
from itertools import pairwise

import pytest
import torch
from helpers import TEXTS, command, make_rows, random_source

import headwise
from headwise import nn
from headwise.models.runner import TorchRunner, run_windows
from headwise.nn import kernels
from headwise.training.loop import Loop

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def one_by_one(qkv, bounds, longest, causal):
    parts = (qkv[a:b].permute(1, 2, 0, 3) for a, b in pairwise(bounds.tolist()))
    attend = torch.nn.functional.scaled_dot_product_attention
    return torch.cat([attend(*part, is_causal=causal).transpose(0, 1) for part in parts])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("positions", [None, nn.RotaryPositions()])
def test_packed_attention_gives_what_lanes_give(causal, positions, monkeypatch):
    attention = nn.MultiHeadAttention(32, 4, nn.FullAttention(causal=causal), positions)
    x, layout, calls = torch.randn(14, 32), nn.Packed([5, 2, 7]), []
    expected = attention(x, layout)
    monkeypatch.setattr(kernels, "can_attend_packed", lambda *_: True)
    monkeypatch.setattr(kernels, "packed_attention", lambda *a: calls.append(1) or one_by_one(*a))
    torch.testing.assert_close(attention(x, layout), expected)
    nn.MultiHeadAttention(32, 4, positions=nn.AlibiBias(4))(x, layout)  # it has no place for a bias
    assert len(calls) == 1


def test_a_kernel_that_is_wrong_or_absent_is_not_used(monkeypatch):
    def is_right():
        return kernels.packed_kernel_is_right.__wrapped__(
            torch.device("cpu"), torch.float32, 8, True
        )

    assert not is_right()
    monkeypatch.setattr(kernels, "packed_attention", one_by_one)
    assert is_right()
    monkeypatch.setattr(kernels, "packed_attention", lambda *a: one_by_one(*a[:3], False))
    assert not is_right()


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention_is_there(causal):
    assert kernels.packed_kernel_is_right(torch.device("cuda"), torch.bfloat16, 64, causal)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_bf16_on_a_gpu_is_near_fp32_on_the_cpu(family):
    model, _, tokenizer, *_ = random_source(family, "classify")
    exact = run_windows(model, tokens := tokenizer.encode(TEXTS)).numpy()
    assert TorchRunner(model.cuda(), torch.bfloat16)(tokens) == pytest.approx(exact, abs=0.05)


@pytest.mark.gpu
@needs_cuda
def test_a_step_waits_for_the_gpu_only_at_its_end(train, monkeypatch):
    real, checked = Loop._step, []

    def step(self, rows):
        if self.state.step == 3:
            torch.cuda.set_sync_debug_mode("error")
            try:
                checked.append(self._optimizer.step(0.0, 1.0, self.accumulate(rows)))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        real(self, rows)

    monkeypatch.setattr(Loop, "_step", step)
    train(device="cuda", no_report=True)
    assert checked == [1]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("how", ["--no-fsdp", "--fsdp"])
def test_two_gpus_train(tickets, tmp_path, how):
    result = command(
        "train", tickets, "--arch=tiny", "--devices=2", how, "--json", "--out", tmp_path / "m"
    )
    assert json.loads(result.stdout)["metrics"]["accuracy"] > 0.9


@pytest.mark.gpu
@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a CUDA or MPS device")
def test_a_model_trained_on_a_gpu_predicts_the_same_on_the_cpu(train, tmp_path):
    model = train(device="auto", base=None, arch="tiny", epochs=4)
    texts = [text for text, _ in make_rows(50, seed=9)]
    assert model.runner.device.type != "cpu" and model.report["metrics"]["accuracy"] > 0.9
    on_cpu = headwise.load(tmp_path / "model", device="cpu")
    assert model.logits(texts) == pytest.approx(on_cpu.logits(texts), abs=1e-3)
