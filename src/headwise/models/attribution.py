"""Gradients and attention of a torch model, for explanations."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from headwise import nn
from headwise.data.batching import within_budget
from headwise.data.tokens import Tokens, Windows
from headwise.metrics.calibration import Floats
from headwise.models import ablation
from headwise.models.encoder import Encoder
from headwise.models.language import LanguageModel
from headwise.models.runner import inputs_of, pool_windows, run_windows
from headwise.models.weights import fill, skeleton, tensors_of
from headwise.nn.layout import by_head
from headwise.runtime.folder import Card
from headwise.runtime.insides import Gating, Question

_TOKENS_AT_ONCE, _MOST_KEPT = 1024, 4096


class _Layer(NamedTuple):
    """One pass through an attention layer."""

    attention: nn.MultiHeadAttention
    x: Tensor
    layout: nn.Layout
    mixed: list[Tensor]  # its heads' outputs, before they are joined

    @torch.no_grad()
    def weights(self) -> Tensor:
        return self.attention.weights(self.x, self.layout)

    @torch.no_grad()
    def weight_gradients(self, of_mixed: Tensor) -> Tensor:
        layout, heads = self.layout, self.attention.heads
        if len(of_mixed) < len(self.x):  # a last layer that computed only the first tokens
            assert layout.starts is not None
            every = of_mixed.new_zeros(len(self.x), of_mixed.shape[1])
            of_mixed = every.index_copy(0, layout.starts, of_mixed)
        values = by_head(layout.pad(self.attention.qkv(self.x))[0], 3, heads)[2]
        return by_head(layout.pad(of_mixed)[0], 1, heads)[0] @ values.mT


class TorchInsides:
    """An `Insides`. `padding` is the id of the token from which a path starts, if there is one."""

    def __init__(self, model: Encoder, card: Card, padding: int | None) -> None:
        self._model, self._card, self._padding = model.requires_grad_(False), card, padding
        self.spec, body = model.spec, model.spec.encoder
        mixers = [m for m in model.modules() if isinstance(m, nn.Mixer)]
        staged = body.image is not None and bool(body.image.stages)
        self.has_weights = all(m.weighs_values for m in mixers) and not (staged or self.spec.words)

    @cached_property
    def _own(self) -> Encoder:
        """On the same weights. Hooks on it do not touch what a server runs meanwhile."""
        model = fill(skeleton(self.spec), tensors_of(self._model), "the model")
        return model.to(self._model.device).requires_grad_(False)

    def _gated(self, batch: Windows, gating: Gating, written: Any, gates: Tensor) -> Tensor:
        model = self._model
        ids, layout, types = inputs_of(model, batch)
        if layout is None:
            return cast(Tensor, model(ids * gates.view(len(ids), 1, *ids.shape[2:])))
        gates = torch.cat([gates, gates.new_ones(len(ids) - len(gates))])
        if gating == "presence":
            layout.presence = gates
        else:
            table = model.embeddings.tokens
            start = table.weight[self._padding or 0] * (
                gating == "path" and self._padding is not None
            )
            ids = torch.lerp(start, table(ids), gates[:, None])
        if not isinstance(model, LanguageModel):
            return cast(Tensor, model(ids, layout, types)[: len(batch.ids)])  # less spare rows
        sources = model.decoder_stack.read(*layout.pad(model.token_vectors(ids, layout)))
        given = torch.tensor(written, device=model.device).expand(len(batch.lengths), -1)
        return cast(Tensor, model.words(model.written(given, None, sources)))

    def _values(self, outputs: Tensor, tokens: Tokens, questions: Sequence[Question]) -> Tensor:
        """`[variants, targets]`, from a row for each window or token."""
        if tokens.anchors is not None:
            outputs = outputs[tokens.anchor_places()[0]].unflatten(0, (len(tokens), -1))
        elif questions[0].written is None:
            pooled = pool_windows(outputs, tokens.window_counts, self._card.window_sharpness)
            outputs = pooled[:, None]
        rows = zip((outputs / self._card.calibration.temperature).unbind(), questions, strict=True)
        values = [torch.stack([t.value(logits, torch) for t in q.targets]) for logits, q in rows]
        return pad_sequence(values, batch_first=True)

    @torch.enable_grad()
    def slopes(
        self, variants: Tokens, questions: Sequence[Question], gating: Gating, gates: Floats
    ) -> tuple[Floats, Floats]:
        image = self.spec.encoder.image
        counts = np.full(len(variants.lengths), image.size**2) if image else variants.lengths
        every = torch.tensor(gates, dtype=torch.float32, device=self._model.device)
        targets = max(len(question.targets) for question in questions)
        by_window, values, slopes = every.split(counts.tolist()), [], []
        for rows in within_budget(np.arange(len(variants)), variants.text_lengths, _TOKENS_AT_ONCE):
            tokens, windows = variants.take(rows), variants.window_runs.places(rows)
            leaves, parts = [], []
            for some in within_budget(windows, variants.lengths, _TOKENS_AT_ONCE):
                leaves.append(torch.cat([by_window[n] for n in some]).requires_grad_())
                run = partial(self._gated, variants.windows(some), gating, questions[0].written)
                long = len(tokens.ids) > _MOST_KEPT  # then the backward pass reads it again
                parts.append(
                    checkpoint(run, leaves[-1], use_reentrant=False) if long else run(leaves[-1])
                )
            found = self._values(torch.cat(parts), tokens, [questions[n] for n in rows])
            found = functional.pad(found, (0, targets - found.shape[1]))
            each = (torch.autograd.grad(total, leaves, retain_graph=True) for total in found.sum(0))
            slopes.append(torch.stack([torch.cat(gradients) for gradients in each]))
            values.append(found.detach())
        return torch.cat(values).cpu().numpy(), torch.cat(slopes, dim=1).cpu().numpy()

    @contextmanager
    def _traced(self, differentiable: bool = False) -> Iterator[list[_Layer]]:
        layers: list[_Layer] = []
        with ExitStack() as hooks, torch.set_grad_enabled(differentiable):
            start = self._own.embeddings.register_forward_hook(
                lambda _, __, x: x.requires_grad_(differentiable)
            )
            hooks.enter_context(start)
            for module in self._own.modules():
                if isinstance(module, nn.MultiHeadAttention):
                    before = module.register_forward_pre_hook(
                        lambda own, given: layers.append(_Layer(own, given[0], given[1], []))
                    )
                    inside = module.out.register_forward_pre_hook(
                        lambda _, given: layers[-1].mixed.append(given[0])
                    )
                    hooks.enter_context(before)
                    hooks.enter_context(inside)
            yield layers

    def attention(self, windows: Windows) -> Iterator[Floats]:
        for n in range(len(windows.lengths)):
            with self._traced() as layers:
                run_windows(self._own, windows.windows(np.array([n])))
            size = windows.firsts[n] if self.spec.pairs == "apart" else windows.lengths[n]
            yield (
                torch.stack([layer.weights()[0, :, :size, :size] for layer in layers]).cpu().numpy()
            )

    def head_importance(self, windows: Windows) -> tuple[Floats, Floats]:
        with torch.enable_grad():
            return ablation.head_importance(self._own, windows)

    def rollout(self, tokens: Tokens, question: Question, by_gradient: bool) -> Floats:
        windows, found = [tokens.windows(np.array([n])) for n in range(len(tokens.lengths))], []
        with torch.no_grad():
            others = [run_windows(self._own, w) for w in windows if by_gradient and windows[1:]]
        readouts = np.split(self._readouts(tokens, question), tokens.token_runs.starts[1:], axis=1)
        for n, (window, readout) in enumerate(zip(windows, readouts, strict=True)):
            with self._traced(by_gradient) as layers:
                outputs = torch.cat([*others[:n], run_windows(self._own, window), *others[n + 1 :]])
                values = (
                    self._values(outputs, tokens, [question])[0].unbind() if by_gradient else ()
                )
            weights, layout, rows = [layer.weights() for layer in layers], layers[0].layout, []
            for target, start in enumerate(readout):
                if by_gradient:
                    mixed = [layer.mixed[0] for layer in layers]
                    gradients = torch.autograd.grad(values[target], mixed, retain_graph=True)
                    shares = map(
                        torch.mul, weights, map(_Layer.weight_gradients, layers, gradients)
                    )
                    steps = [share.relu().mean(dim=1) for share in shares]
                else:
                    steps = [each.mean(dim=1) for each in weights]
                first = weights[0].new_tensor(np.resize(start, len(layers[0].x)))
                first, real = layout.pad(first[:, None])
                flow = first = first.mT if real is None else first.mT * real[:, None]
                for step in reversed(steps):  # each layer's residual carries the rest
                    flow = flow + flow @ step if by_gradient else (flow + flow @ step) / 2
                flow = (flow - first if by_gradient else flow)[:, 0]
                rows.append(flow.flatten() if real is None else flow[real])
            found.append(torch.stack(rows))
        return torch.cat(found, dim=1).cpu().numpy()

    def _readouts(self, tokens: Tokens, question: Question) -> Floats:
        """How much of each token's last vector each target reads."""
        shares = np.zeros((len(question.targets), len(tokens.ids)), np.float32)
        if tokens.anchors is not None:
            for row, target in zip(shares, question.targets, strict=True):
                row[tokens.anchor_places()[0][target.rows]] = 1 / len(target.rows)
            return shares
        if self.spec.pooling != "first":
            shares += 1 / np.repeat(tokens.lengths, tokens.lengths)
        if self.spec.pooling in ("first", "first_and_mean"):
            shares[:, tokens.token_runs.starts] += 1
            if self.spec.pairs == "apart":
                shares[:, tokens.token_runs.starts + tokens.firsts] += 1
        return shares
