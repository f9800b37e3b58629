"""A mixer, positions and a feed-forward layer from outside the package.

HEADWISE_PLUGINS=examples/own_parts.py headwise train DATA --arch examples/own_parts.toml --out DIR
"""

import torch

from headwise import nn


@nn.register("mixer", "sigmoid")
class SigmoidAttention(nn.Mixer):
    """Each score becomes a weight by itself, with no softmax over the keys."""

    can_be_causal = takes_bias = weighs_values = True

    def __init__(self, site, shift=-2.0):
        super().__init__(site.causal)
        self.shift = torch.nn.Parameter(torch.full((site.heads, 1, 1), shift))

    def forward(self, q, k, v, real, bias):
        scores = q @ k.mT * q.shape[-1] ** -0.5 + self.shift
        if (added := bias(q, k, 0)) is not None:
            scores = scores + added
        allowed = real[:, None, None]
        if self.causal:
            allowed = allowed & (nn.offsets(q, k) <= 0)
        return (scores.sigmoid() * allowed).to(v.dtype) @ v


@nn.register("positions", "logarithmic")
class LogarithmicBias(nn.RelativePositions):
    """A score falls with the logarithm of the distance, at a rate that each head learns."""

    def __init__(self, site):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.linspace(0, 2, site.heads))

    def bias(self, q, k, first):
        return -self.rates[None, :, None, None] * nn.offsets(q, k, first).abs().float().log1p()


@nn.register("ffn", "squared-relu")
class SquaredRelu(torch.nn.Module):
    def __init__(self, site):
        super().__init__()
        self.up = nn.Linear(site.width, site.feed_forward)
        self.down = nn.Linear(site.feed_forward, site.width)

    def forward(self, x):
        return self.down(self.up(x).relu().square())


if __name__ == "__main__":
    site = nn.Site(width=32, heads=4, head_width=8, feed_forward=64, max_length=128, causal=True)
    attention = nn.MultiHeadAttention(32, 4, SigmoidAttention(site), LogarithmicBias(site))
    nn.check(nn.Block(attention, SquaredRelu(site)), width=32, causal=True)
    print("Padding, batch neighbours and later tokens change nothing.")
