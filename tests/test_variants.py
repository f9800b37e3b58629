"""Each variant against a slow reading of its formula, and against transformers."""

import math
from itertools import product

import pytest
import torch
import transformers
from torch.testing import assert_close

from headwise import InputError, nn
from headwise.models.language import build
from headwise.spec.architecture import from_scratch
from headwise.training.muon import muon

HEADS, WIDTH = 2, 4
NO_BIAS = nn.RelativePositions().bias
MIXERS = {
    "full": '"full"',
    "local": '{ kind = "local", radius = 3 }',
    "global": '{ kind = "local", radius = 5, global_tokens = 2 }',
    "recurrent": '{ kind = "recurrent", segment = 8, memory = 12 }',
    "compressed": '{ kind = "recurrent", segment = 8, memory = 4, compressed = 3, rate = 2 }',
    "summaries": '{ kind = "summaries", segment = 8 }',
    "linformer": '{ kind = "linformer", rank = 6 }',
    "performer": '{ kind = "performer", features = 12 }',
}
POSITIONS = ["learned", "sinusoidal", "rotary", "buckets", "alibi", "relative"]


def refusal(mixer, positions, causal):
    if causal and mixer in ("linformer", "summaries"):
        return "cannot be causal"
    if mixer in ("linformer", "performer") and positions in ("buckets", "alibi", "relative"):
        return "no score for each pair"
    return (
        "averages keys" if mixer in ("compressed", "summaries") and positions == "rotary" else None
    )


def model_of(folder, text, shape="encoder"):
    path = folder / "arch.toml"
    path.write_text(f"width = 16\nheads = 2\n{text}")
    torch.manual_seed(0)
    model = build(from_scratch(str(path), shape, 30, 128)).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


def qkv(length, width=WIDTH):
    torch.manual_seed(length)
    return [torch.randn(1, HEADS, length, width, dtype=torch.float64) for _ in range(3)]


def run(mixer, q, k, v, bias=NO_BIAS):
    return mixer.double()(q, k, v, torch.ones(1, q.shape[2], dtype=torch.bool), bias)[0]


def softmax_over(query, entries):
    """Each entry is a key, a value and a bias."""
    scores = torch.stack([query @ key / math.sqrt(WIDTH) + bias for key, _, bias in entries])
    return sum(
        share * value for share, (_, value, _) in zip(scores.softmax(0), entries, strict=True)
    )


def slowly(length, one):
    return torch.stack([torch.stack([one(h, i) for i in range(length)]) for h in range(HEADS)])


def slope(head):
    return 2 ** (-8 * (head + 1) / HEADS)


@pytest.mark.parametrize(("length", "count", "causal"), [*product([1, 45], [0, 2], [False, True])])
def test_local_attention(length, count, causal):
    q, k, v = qkv(length)

    def one(h, i):
        seen = [j for j in range(length) if min(i, j) < count or abs(i - j) <= 5]
        entries = [
            (k[0, h, j], v[0, h, j], 0 if min(i, j) < count else -slope(h) * abs(i - j))
            for j in seen
            if j <= i or not causal
        ]
        return softmax_over(q[0, h, i], entries)

    mixer = nn.LocalAttention(5, causal=causal, global_tokens=count)
    assert_close(run(mixer, q, k, v, nn.AlibiBias(HEADS).bias), slowly(length, one))


@pytest.mark.parametrize(("slots", "causal"), [*product([0, 3], [False, True])])
def test_recurrence_with_a_memory_that_is_carried_from_segment_to_segment(slots, causal):
    (q, k, v), expected = qkv(37), torch.empty(HEADS, 37, WIDTH, dtype=torch.float64)
    for h in range(HEADS):
        memory, compressed = [], []
        for start in range(0, 37, 8):
            segment = list(torch.stack([k[0, h], v[0, h]], dim=1)[start : start + 8])
            before = compressed + memory
            for n in range(len(segment)):
                seen, at = before + segment[: n + 1 if causal else None], len(before) + n
                entries = [(*pair, -slope(h) * abs(at - j)) for j, pair in enumerate(seen)]
                expected[h, start + n] = softmax_over(q[0, h, start + n], entries)
            old, memory = (memory + segment)[:-4], (memory + segment)[-4:]
            compressed += [(a + b) / 2 for a, b in zip(old[::2], old[1::2], strict=False)]
            compressed = compressed[-slots:] if slots else []
    mixer = nn.RecurrentAttention(8, 4, slots, 2, causal=causal)
    assert_close(run(mixer, q, k, v, nn.AlibiBias(HEADS).bias), expected)


def test_summaries():
    q, k, v = qkv(21)
    mq, mk, mv = ([part.mean(dim=1) for part in x[0].split(8, dim=1)] for x in (q, k, v))

    def one(h, i):
        return softmax_over(mq[i // 8][h], [(mk[s][h], mv[s][h], 0) for s in range(3)])

    assert_close(run(nn.SummaryAttention(8), q, k, v), slowly(21, one))


def test_linformer():
    (q, k, v), mixer = qkv(9), nn.LinformerAttention(12, 3).double()
    e, f = mixer.keys.weight[:9].T, mixer.values.weight[:9].T

    def one(h, i):
        return softmax_over(q[0, h, i], [(e[r] @ k[0, h], f[r] @ v[0, h], 0) for r in range(3)])

    assert_close(run(mixer, q, k, v), slowly(9, one))
    with pytest.raises(ValueError, match="longer than the 12"):
        run(mixer, *qkv(13))


@pytest.mark.parametrize("causal", [False, True])
def test_performer(causal):
    (q, k, v), mixer = qkv(70), nn.PerformerAttention(WIDTH, 6, causal).double()

    def phi(x):
        x = x / WIDTH**0.25
        return torch.exp(mixer.directions @ x - x @ x / 2)

    keys = [torch.stack([phi(key) for key in head]) for head in k[0]]

    def one(h, i):
        weights = keys[h][: i + 1 if causal else None] @ phi(q[0, h, i])
        return weights @ v[0, h, : len(weights)] / weights.sum()

    assert_close(run(mixer, q, k, v), slowly(70, one))


def test_performer_nears_softmax_with_many_features():
    q, k, v = qkv(20)
    exact = run(nn.FullAttention(), q / 2, k / 2, v)
    near, far = (run(nn.PerformerAttention(WIDTH, n), q / 2, k / 2, v) for n in (40_000, 8))
    assert (near - exact).abs().mean() < 0.005 < 0.02 < (far - exact).abs().mean()


def test_rotary_positions_turn_each_pair():
    x, places = qkv(5)[0], torch.arange(5)
    angles = places[:, None] * torch.tensor([1, 0.01])
    turned = torch.complex(x[..., :2], x[..., 2:]) * torch.polar(torch.ones(5, 2), angles)
    expected = torch.cat([turned.real, turned.imag], dim=-1)
    assert_close(nn.RotaryPositions().rotate(x, places[None]), expected, atol=1e-6, rtol=0)


def test_xl_positions_by_the_formula_and_as_in_xlnet():
    (q, k, v), positions = qkv(6), nn.XLPositions(8, HEADS, WIDTH).double()
    u, w = positions.u.weight, positions.v.weight

    def r(distance):
        angles = distance / 10_000 ** (torch.arange(0, 8, 2).double() / 8)
        return positions.project(torch.cat([angles.sin(), angles.cos()])).view(HEADS, WIDTH)

    def one(h, i):
        terms = [u[h] @ k[0, h, j] + (q[0, h, i] + w[h]) @ r(i - j)[h] for j in range(6)]
        return softmax_over(q[0, h, i], [(k[0, h, j], v[0, h, j], terms[j] / 2) for j in range(6)])

    ours = run(nn.FullAttention(), q, k, v, positions.bias)
    assert_close(ours, slowly(6, one), atol=1e-6, rtol=0)
    config = transformers.XLNetConfig(d_model=8, n_head=HEADS, n_layer=1, d_inner=8, vocab_size=9)
    xlnet = transformers.XLNetModel(config).double().eval()
    theirs = xlnet.layer[0].rel_attn
    theirs.r_w_bias, theirs.r_r_bias = u, w
    projected = positions.project(xlnet.relative_positional_encoding(6, 6, 1).double())
    inputs = (x.permute(2, 0, 1, 3) for x in (q, k, v))
    expected = theirs.rel_attn_core(*inputs, projected.view(-1, 1, HEADS, WIDTH))
    assert_close(ours, expected[:, 0].transpose(0, 1), atol=1e-6, rtol=0)


@pytest.mark.parametrize("heads", [4, 6, 12])
def test_alibi_as_in_bloom(heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    theirs, x = build_alibi_tensor(torch.ones(1, 7), heads, torch.float32)[:, 0], torch.ones(7, 1)
    assert_close(nn.AlibiBias(heads).bias(x, x, 0)[0, :, -1], theirs - theirs[:, -1:])


@pytest.mark.parametrize("causal", [False, True])
def test_buckets_as_in_t5(causal):
    from transformers.models.t5.modeling_t5 import T5Attention

    ours, x = nn.BucketedBias(1, causal=causal), torch.ones(300, 1)
    buckets = T5Attention._relative_position_bucket(nn.offsets(x, x), not causal)
    seen = nn.offsets(x, x) <= (0 if causal else 300)
    assert_close(ours.bias(x, x, 0)[0, 0][seen], ours.table(buckets)[..., 0][seen])


def test_local_attention_as_in_longformer():
    from transformers.models.longformer.modeling_longformer import LongformerSelfAttention

    config = transformers.LongformerConfig(
        hidden_size=8, num_attention_heads=2, attention_window=[8], num_hidden_layers=1
    )
    theirs, x = LongformerSelfAttention(config, 0).eval(), torch.randn(1, 48, 8)
    ours = nn.MultiHeadAttention(8, 2, nn.LocalAttention(4, global_tokens=2))
    layers = theirs.query, theirs.key, theirs.value
    theirs.query_global, theirs.key_global, theirs.value_global = layers
    ours.qkv.load_state_dict(
        {n: torch.cat([getattr(a, n) for a in layers]) for n in ("weight", "bias")}
    )
    is_global = torch.arange(48)[None] < 2
    flags = {"is_index_masked": is_global & False, "is_index_global_attn": is_global}
    expected = theirs(x, is_global * 1e30, **flags, is_global_attn=True)[0]
    assert_close(ours(x), ours.out(expected))


def test_switch_by_the_formula_and_as_in_transformers():
    from transformers.models.switch_transformers import modeling_switch_transformers as theirs

    torch.manual_seed(0)
    experts = [nn.FeedForward(8, 16, "relu", bias=False) for _ in range(4)]
    layer, x = nn.SwitchFeedForward(8, experts, balance=0.5), torch.randn(2, 45, 8)
    with nn.balancing_losses(layer) as losses:
        ours = layer(x)
    logits = x @ layer.router.weight.T
    chances, choices = logits.softmax(dim=-1).flatten(0, 1).max(dim=1)
    each = zip(chances, choices, x.flatten(0, 1), strict=True)
    assert_close(ours.flatten(0, 1), torch.stack([p * experts[n](token) for p, n, token in each]))
    balance = theirs.load_balancing_loss_func(logits.softmax(-1).view(1, 90, 4), choices[None])
    assert_close(losses, [0.5 * balance])
    config = transformers.SwitchTransformersConfig(
        d_model=8, d_ff=16, num_experts=4, expert_capacity=99
    )
    sparse = theirs.SwitchTransformersSparseMLP(config).eval()
    sparse.router.classifier.weight = layer.router.weight
    for n, expert in enumerate(experts):
        copy = sparse.experts[f"expert_{n}"]
        copy.wi.weight, copy.wo.weight = expert.up.weight, expert.down.weight
    assert_close(ours, sparse(x))


@pytest.mark.parametrize(("mixer", "positions", "causal"), [*product(MIXERS, POSITIONS, [0, 1])])
def test_each_mix_is_sound_or_refused(mixer, positions, causal, tmp_path):
    text = f'mixer = {MIXERS[mixer]}\npositions = "{positions}"'
    if reason := refusal(mixer, positions, causal):
        with pytest.raises(InputError, match=reason):
            model_of(tmp_path, text, "causal" if causal else "encoder")
        return
    model = model_of(tmp_path, text, "causal" if causal else "encoder")
    nn.check(model.stack, 16, bool(causal))
    ids, mask = torch.randint(30, (2, 40)), torch.arange(40) >= torch.tensor([[0], [7]])
    attention, x = model.stack.blocks[0].attention, torch.randn(2, 40, 16)
    values = attention.qkv(x)[..., 32:].unflatten(2, (2, 8)).transpose(1, 2)
    weighed = attention.out((attention.weights(x, mask) @ values).transpose(1, 2).flatten(2))
    assert_close(weighed[mask], attention(x, mask)[mask], atol=1e-5, rtol=0)
    if causal:  # a cache gives what the whole sequence does
        whole, past = model.words(model.written(ids, mask)), [torch.empty(2, 2, 0, 8)] * 4
        for start, end in [(0, 15), *((n, n + 1) for n in range(15, 40))]:
            logs, past = model.step(ids[:, None, start:end], mask[:, :end], past)
            assert_close(logs, whole[:, end - 1].log_softmax(dim=1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", ["switch", "albert", "rms+gated+post-norm"])
def test_block_variants_are_sound(preset, tmp_path):
    nn.check(model_of(tmp_path, f'preset = "{preset}"', "causal").stack, 16, causal=True)


def test_shared_layers_and_narrow_tables_are_stored_once(tmp_path):
    shallow, deep = (model_of(tmp_path, f'preset = "albert"\nlayers = {n}') for n in (1, 6))
    assert [p.shape for p in shallow.parameters()] == [p.shape for p in deep.parameters()]
    assert len(deep.stack.blocks) == 6 and deep.embeddings.tokens.weight.shape == (30, 64)


class Leaky(nn.Mixer):
    def __init__(self, leak):
        super().__init__()
        self.leak = leak

    def forward(self, q, k, v, real, bias):
        return v + self.leak(v, real[:, None, :, None])


@pytest.mark.parametrize(
    ("leak", "fault"),
    [
        (lambda v, real: (v * real).sum(0), "batch neighbours"),
        (lambda v, real: v.sum(2, keepdim=True), "padding"),
        (lambda v, real: (v * real).sum(2, keepdim=True), "future"),
    ],
)
def test_the_checker_names_each_fault(leak, fault):
    with pytest.raises(AssertionError, match=fault):
        nn.check(nn.MultiHeadAttention(8, 2, Leaky(leak)), 8, causal=True)


@pytest.mark.parametrize("mixer", ["global", "performer", "linformer", "compressed"])
def test_no_tensor_grows_with_the_square_of_the_length(mixer, tmp_path):
    path = tmp_path / "arch.toml"
    path.write_text(f"width = 16\nlayers = 1\nmixer = {MIXERS[mixer]}")
    model = build(from_scratch(str(path), "encoder", 30, 2048))

    def kept(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            model(torch.zeros(length, dtype=torch.int64), nn.Packed([length]))
        return sum(sizes)

    assert kept(2048) <= 8.1 * kept(256)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_on_words_is_cross_entropy(smoothing):
    torch.manual_seed(0)
    head, x = nn.WordHead(nn.Linear(8, 9000)), torch.randn(600, 8, requires_grad=True)
    targets = torch.randint(9000, (600,)).masked_fill(torch.arange(600) % 7 == 0, -100)
    expected = torch.nn.functional.cross_entropy(
        head(x), targets, reduction="sum", label_smoothing=smoothing
    )
    ours, inputs = head.loss_sum(x, targets, smoothing), [x, *head.parameters()]
    assert_close(ours, expected)
    gradients = (torch.autograd.grad(loss / 3, inputs) for loss in (ours, expected))
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_muon_takes_torchs_steps():
    torch.manual_seed(0)
    shapes = [(8, 24), (8, 24), (24, 8)]
    ours, theirs = ([torch.nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    momenta = [torch.zeros(shape) for shape in shapes]
    reference = torch.optim.Muon(theirs, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        muon(ours, [weight.grad for weight in ours], momenta, 0.1, 0.1, torch.float32)
        reference.step()
    assert (ours[0] - 1).abs().max() > 0.1
    assert_close(ours, theirs, atol=0.004, rtol=0)  # theirs rounds to bf16
