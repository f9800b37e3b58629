"""The operations whose fastest kernel depends on the device. No other file chooses one.

Shapes: B batch, H heads, Q queries, K keys, D width of a head.
"""

from contextlib import nullcontext
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# In fp32, oneDNN is twice as fast as torch's default on AMD with AVX-512, and slower with AVX2.
_ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# cuDNN, which is left out, builds a plan for each new shape.
_FOR_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def sent(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A plain copy to a GPU would wait for all the work that is queued there."""
    tensor = torch.from_numpy(array).to(dtype=dtype)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return output


class _FrozenLinear(torch.autograd.Function):
    """oneDNN in both directions, where only the input needs a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _onednn_linear(gradient, ctx.saved_tensors[0].T, None), None, None


class Linear(nn.Linear):
    _packed: tuple[tuple[int, int], Tensor] | None = None

    def pack(self) -> None:
        """Keep a copy in the kernel's own order. A few rows at a time, as in decoding, would spend
        longer on arranging the weights than on multiplying."""
        if _ONEDNN_IS_FASTER and self.weight.is_cpu and self.weight.dtype == torch.float32:
            packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), 16)
            self._packed = (self.weight.data_ptr(), self.weight._version), packed

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if (
            _ONEDNN_IS_FASTER
            and input.is_cpu
            and input.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
        ):
            if torch.is_inference_mode_enabled():
                if self._packed and self._packed[0] == (weight.data_ptr(), weight._version):
                    weight = self._packed[1]
                return _onednn_linear(input, weight, self.bias)
            if input.requires_grad and not any(p.requires_grad for p in self.parameters()):
                output: Tensor = _FrozenLinear.apply(input, weight, self.bias)  # type: ignore[no-untyped-call]
                return output
        return functional.linear(input, self.weight, self.bias)


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout. torch's CPU version draws a float for each element, which takes many times longer
    than the random byte used here; the price is that the rate is rounded to 1/256."""
    if rate == 0:
        return x
    if not x.is_cpu:
        return functional.dropout(x, rate)
    threshold = min(max(round(rate * 256), 1), 255)
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    noise = words.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)
    return x * noise.ge_(threshold).mul_(256 / (256 - threshold))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p if self.training else 0.0)


def offsets(q: Tensor, k: Tensor, first: int | None = None) -> Tensor:
    """`[Q, K]`: each key's place less each query's. The queries stand at the keys from `first`
    on, or else at the last ones."""
    queries, keys = q.shape[-2], k.shape[-2]
    places = torch.arange(queries, device=q.device) + (keys - queries if first is None else first)
    return torch.arange(keys, device=q.device) - places[:, None]


def _score_bias(
    q: Tensor, mask: Tensor | None, bias: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """What to add to the scores, and which queries have any key to attend to."""
    if bias is not None:
        bias = bias.to(q.dtype)
    if mask is None:
        return bias, None
    has_keys = mask.any(dim=-1, keepdim=True)
    # A query with no key is left unmasked, or softmax would give NaN; the caller zeroes it.
    return torch.where(
        mask | ~has_keys, q.new_zeros(()) if bias is None else bias, -torch.inf
    ), has_keys


def _softmax_of_scores(q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
    scores_BHQK = (q * q.shape[-1] ** -0.5) @ k.transpose(-2, -1)
    return torch.softmax(scores_BHQK if bias is None else scores_BHQK.add_(bias), dim=-1)


def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """softmax(q kᵀ / √D + bias) as `[B, H, Q, K]`: zero wherever `mask` is false."""
    bias, has_keys = _score_bias(q, mask, bias)
    weights = _softmax_of_scores(q, k, bias)
    return weights if has_keys is None else weights * has_keys


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    """`attention_weights(q, k, mask, bias) @ v`, without forming the weights where it can.

    `q` is `[B, H, Q, D]`, `k` and `v` are `[B, H, K, D]`, and `mask` and `bias` broadcast to
    `[B, H, Q, K]`. A query that may attend to no key gives zeros. If `causal`, the queries stand
    at the last Q keys, and see no later one.
    """
    # On a CPU the fused kernel has no dropout, and in 16 bits it is several times slower than this.
    # Exported, it would turn into this and several more passes over the scores.
    slow = q.is_cpu and (dropout or q.dtype in (torch.bfloat16, torch.float16))
    by_hand, has_keys = slow or torch.onnx.is_in_onnx_export(), None
    if causal and not (by_hand or torch.compiler.is_exporting()) and mask is None and bias is None:
        causal = q.shape[-2] > 1
        if not causal or q.shape[-2] == k.shape[-2]:
            return functional.scaled_dot_product_attention(q, k, v, None, dropout, causal)
    if causal and mask is None:  # every query has a key
        bias = _score_bias(q, offsets(q, k) <= 0, bias)[0]
    else:
        bias, has_keys = _score_bias(q, mask & (offsets(q, k) <= 0) if causal else mask, bias)  # type: ignore[operator]
    if by_hand:
        out = drop(_softmax_of_scores(q, k, bias), dropout) @ v
    else:
        with sdpa_kernel(_FOR_ANY_SHAPE) if q.is_cuda else nullcontext():
            out = functional.scaled_dot_product_attention(q, k, v, bias, dropout)
    return out if has_keys is None else out * has_keys.to(out.dtype)


def packed_attention(qkv: Tensor, bounds: Tensor, longest: int, causal: bool) -> Tensor:
    """Flash attention within each sequence of `[tokens, 3, H, D]`, with no padding or mask."""
    from torch.nn.attention.varlen import varlen_attn

    (q, k, v), window = qkv.unbind(1), (-1, 0 if causal else -1)
    mixed: Any = varlen_attn(q, k, v, bounds, bounds, longest, longest, window_size=window)
    return cast(Tensor, mixed)


def can_attend_packed(qkv: Tensor, causal: bool) -> bool:
    sixteen_bits = qkv.is_cuda and qkv.dtype in (torch.bfloat16, torch.float16)
    return sixteen_bits and packed_kernel_is_right(qkv.device, qkv.dtype, qkv.shape[-1], causal)


@cache
def packed_kernel_is_right(
    device: torch.device, dtype: torch.dtype, head_width: int, causal: bool
) -> bool:
    """Builds of torch and GPUs differ in what they support, so it is tried, in both directions."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        waves = torch.arange(11 * 6 * head_width, device=device).sin()
        qkv = waves.view(11, 3, 2, head_width).to(dtype).requires_grad_()
        each = (part.float().permute(1, 2, 0, 3)[:, None] for part in qkv.split([4, 7]))
        parts = [scaled_dot_product_attention(q, k, v, causal=causal) for q, k, v in each]
        results = [torch.cat(parts, dim=2)[0].transpose(0, 1)]
        try:
            bounds = torch.tensor([0, 4, 11], dtype=torch.int32, device=device)
            results.append(packed_attention(qkv, bounds, 7, causal).float())
            slopes = [torch.autograd.grad(out.square().sum(), qkv)[0].float() for out in results]
        except (ImportError, RuntimeError, TypeError):
            return False
        return all(bool((a - b).norm() < 0.05 * a.norm()) for a, b in (results, slopes))
