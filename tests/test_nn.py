import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from headwise import nn
from headwise.models.encoder import Encoder
from headwise.spec.architecture import from_scratch
from headwise.spec.model import EncoderSpec


def make_stack(pre_norm=True, **attention):
    torch.manual_seed(0)
    blocks = [
        nn.Block(
            nn.MultiHeadAttention(16, 2, **attention), nn.FeedForward(16, 32), pre_norm=pre_norm
        )
        for _ in range(2)
    ]
    return nn.Stack(blocks).eval()


def padded(rows, side="right"):
    masks = [torch.ones(len(row), dtype=torch.bool) for row in rows]
    return (pad_sequence(part, batch_first=True, padding_side=side) for part in (rows, masks))


@given(
    st.lists(st.integers(1, 150), min_size=1, max_size=12), st.booleans(), st.sampled_from([1, 16])
)
def test_packed_padded_and_single_rows_agree(lengths, pre_norm, multiple):
    stack = make_stack(pre_norm, positions=nn.RotaryPositions())
    rows = [torch.randn(length, 16) for length in lengths]
    alone = torch.cat([stack(row[None])[0] for row in rows])
    layout = nn.Packed(lengths, multiple=multiple)
    spare = torch.randn(layout.tokens - sum(lengths), 16)
    assert_close(stack(torch.cat([*rows, spare]), layout)[: sum(lengths)], alone, atol=1e-4, rtol=0)
    for side in ("left", "right"):
        x, mask = padded(rows, side)
        assert_close(stack(x, mask)[mask], alone, atol=1e-4, rtol=0)


def test_linear_layers_see_no_padding():
    stack, seen = make_stack(), set()
    for module in stack.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, args: seen.add(args[0].shape[:-1]))
    stack(torch.randn(43, 16), nn.Packed([3, 40]))
    assert seen == {(43,)}


@pytest.mark.parametrize("pre_norm", [True, False])
def test_block_matches_torch(pre_norm):
    block = make_stack(pre_norm).blocks[0]
    theirs = torch.nn.TransformerEncoderLayer(
        16, 2, 32, 0, "gelu", batch_first=True, norm_first=pre_norm
    )
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = (
        block.attention.qkv.parameters()
    )
    theirs.self_attn.out_proj = block.attention.out
    theirs.linear1, theirs.linear2 = block.feed_forward.up, block.feed_forward.down
    x = torch.randn(3, 7, 16)
    assert_close(block(x), theirs(x))


@pytest.mark.parametrize("length", [5, 80])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_masks_hold_in_every_format(dtype, length, dropout):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 2, length, 8, dtype=dtype) for _ in range(3))
    mask = torch.zeros(2, 1, 1, length, dtype=torch.bool)
    mask[0, ..., :3] = True  # the second row is masked altogether
    v[:, :, 3:] = 1000
    q.requires_grad_()
    out = nn.scaled_dot_product_attention(q, k, v, mask, dropout=dropout)
    out.sum().backward()
    weights = nn.attention_weights(q, k, mask)
    assert out[0].abs().max() < 10
    assert not out[1].any()
    assert q.grad.isfinite().all()
    assert not weights[1].any() and not weights[..., 3:].any()
    if not dropout:
        assert_close(out, weights @ v, atol=0.05, rtol=0.02)


def test_attention_weights_on_request():
    stack = make_stack(mixer=nn.LocalAttention(2))
    rows = [torch.randn(length, 16) for length in (3, 70, 9)]
    x, mask = padded(rows)
    with nn.record_attention(stack) as recorded:
        stack(torch.cat(rows), nn.Packed([3, 70, 9]))
        stack(x, mask)
    stack(x, mask)
    assert len(recorded) == 4
    assert_close(recorded[1], recorded[3])
    assert_close(recorded[0].sum(-1), mask[:, None].expand(3, 2, 70).float())
    assert not recorded[0][1, :, 0, 3:].any()


@pytest.mark.parametrize("mode", ["first", "mean", "max", "mean_sqrt_len"])
def test_pooling_ignores_padding(mode):
    rows = [torch.randn(length, 4) - 3 for length in (2, 9, 5)]
    formula = {
        "first": lambda row: row[0],
        "mean": lambda row: row.mean(0),
        "max": lambda row: row.amax(0),
        "mean_sqrt_len": lambda row: row.sum(0) / math.sqrt(len(row)),
    }[mode]
    expected, pool = torch.stack([formula(row) for row in rows]), nn.Pooling(mode)
    assert_close(pool(torch.cat(rows), nn.Packed([2, 9, 5])), expected)
    assert_close(pool(*padded(rows, "left")), expected)
    assert not pool(torch.randn(1, 3, 4), torch.zeros(1, 3)).any()


@pytest.mark.parametrize("width", [1, 7, 8])
def test_sinusoidal_positions_at_odd_widths_and_any_length(width):
    for position in (0, 3, 100_000):
        angles = [position / 10_000 ** (i // 2 * 2 / width) for i in range(width)]
        expected = [math.cos(a) if i % 2 else math.sin(a) for i, a in enumerate(angles)]
        got = nn.SinusoidalPositions(width)(torch.tensor([position]))[0]
        assert got.tolist() == pytest.approx(expected, abs=1e-6 + position * 1e-7)


def test_learned_positions_name_their_limit():
    with pytest.raises(ValueError, match="longer than the 4 positions"):
        nn.LearnedPositions(4, 8, offset=2)(torch.arange(5))


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, x = nn.Dropout(0.1), torch.ones(999, 401)
    out = dropout(x)
    assert (out == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert out.mean() == pytest.approx(1, abs=0.003)
    assert torch.equal(dropout.eval()(x), x)


def test_inference_kernel_gives_the_same_numbers():
    stack, x = make_stack(), torch.randn(2, 9, 16)
    expected = stack(x)
    with torch.inference_mode():
        assert_close(stack(x), expected)


@pytest.mark.parametrize(
    ("scheme", "std"), [("normal", 0.02), ("xavier", 0.056), ("kaiming", 0.088)]
)
def test_layers_from_scratch_differ_and_follow_the_scheme(scheme, std):
    model = Encoder(from_scratch("tiny", "encoder", 300, 16))
    nn.initialise(model, scheme)
    first, second = (block.feed_forward.up.weight.detach() for block in model.stack.blocks)
    assert not torch.equal(first, second)
    assert first.std() == pytest.approx(std, rel=0.05)


def test_a_bad_mix_is_refused():
    with pytest.raises(ValueError, match="3 heads do not divide"):
        EncoderSpec(vocab_size=9, max_length=9, width=8, layers=1, heads=3, feed_forward=8)
