"""From a token's vector to a score for each token of the vocabulary, and the loss on those."""

from typing import Any

import torch
from torch import Tensor, nn

from headwise.nn.kernels import Linear

_LOGITS_AT_ONCE = 1 << 23
_FEWEST_ROWS = 256


class WordHead(nn.Module):
    """`transform` comes first. To tie the head, give `out` the weight of the table of tokens."""

    def __init__(self, out: Linear, transform: nn.Module | None = None, scale: float = 1.0) -> None:
        super().__init__()
        self.transform, self.out, self.scale = transform or nn.Identity(), out, scale

    def _features(self, x: Tensor) -> Tensor:
        features: Tensor = self.transform(x)
        return features if self.scale == 1 else features * self.scale

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.out(self._features(x))
        return logits

    def loss_sum(self, x: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of `[tokens, width]`. Rows whose target is negative do not count."""
        device, weight = x.device.type, self.out.weight
        low = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if low else weight.dtype
        features, training = self._features(x).to(dtype), torch.is_grad_enabled()
        with torch.autocast(device, enabled=False):
            loss: Tensor = _CrossEntropy.apply(  # type: ignore[no-untyped-call]
                features, weight, self.out.bias, targets, smoothing, training
            )
        return loss


class _CrossEntropy(torch.autograd.Function):
    """The logits of a batch are its largest tensor by far. Here a few rows at a time become their
    loss and their gradients while they are still in the cache, and none is kept."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        training: bool,
    ) -> Tensor:
        table, shift = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
        rows = max(_LOGITS_AT_ONCE // len(table), _FEWEST_ROWS) if x.is_cpu else 8192
        total, for_x = weight.new_zeros(()), []
        for_weight = torch.zeros_like(weight) if training and ctx.needs_input_grad[1] else None
        for_bias = torch.zeros_like(bias) if training and bias is not None else None
        exact = weight.dtype if x.dtype == torch.float16 else x.dtype  # small chances underflow
        for part, wanted in zip(x.split(rows), targets[:, None].split(rows), strict=True):
            counted, wanted = (wanted >= 0).to(x.dtype), wanted.clamp(min=0)
            logits = nn.functional.linear(part, table, shift)
            chances = logits.softmax(dim=1, dtype=exact)
            each = -chances.gather(1, wanted).to(weight.dtype).clamp(min=1e-37).log()
            if smoothing:
                mean = logits.sum(dim=1, keepdim=True, dtype=exact) / len(table)
                each += smoothing * (logits.gather(1, wanted) - mean)
            total += (each * counted).sum()
            if not training:
                continue
            slopes = chances.sub_(smoothing / len(table)) if smoothing else chances
            at = torch.arange(len(part), device=x.device), wanted[:, 0]
            slopes[at] = slopes[at] - (1 - smoothing)  # scatter_add would copy all of a 16-bit one
            slopes = slopes.to(x.dtype)
            for_x.append(slopes @ table * counted)
            if for_weight is not None:
                for_weight += slopes.T @ (part * counted)
            if for_bias is not None:
                for_bias += (counted.T @ slopes)[0]
        ctx.gradients = torch.cat(for_x) if training else None, for_weight, for_bias
        return total

    @staticmethod
    def backward(ctx: Any, *outer: Any) -> Any:
        scaled = (None if gradient is None else gradient * outer[0] for gradient in ctx.gradients)
        return *scaled, None, None, None
