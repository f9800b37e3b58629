"""Tests that any layer among tokens should pass."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from headwise.nn.packed import Packed


def check(
    layer: nn.Module,
    width: int,
    causal: bool = False,
    lengths: tuple[int, ...] = (5, 70, 1, 33),
    tolerance: float = 1e-4,
) -> None:
    """Raises AssertionError, naming the fault, if padding or a batch's other rows change an
    output, or if a `causal` layer sees the future. `layer` is called as a `Block` is."""
    like, generator = next(layer.parameters()), torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(*shape, width, generator=generator).to(like)

    def compare(got: Tensor, expected: Tensor, fault: str) -> None:
        if not (error := float((got - expected).abs().max())) <= tolerance:
            raise AssertionError(f"{fault}: an output moved by {error:.2g}.")

    def padded(rows: list[Tensor], side: str) -> Tensor:
        ones = [row.new_ones(len(row), dtype=torch.bool) for row in rows]
        mask = pad_sequence(ones, batch_first=True, padding_side=side)
        x = 10 * noise(*mask.shape)
        x[mask] = torch.cat(rows)
        output: Tensor = layer(x, mask)[mask]
        return output

    rows, was_training = [noise(length) for length in lengths], layer.training
    longest, place = max(rows, key=len), lengths.index(max(lengths))
    try:
        with torch.no_grad():
            alone = [layer.eval()(row[None])[0] for row in rows]
            beside = layer(torch.stack([longest, 3 * noise(len(longest))]))[0]
            compare(beside, alone[place], "It depends on its batch neighbours")
            for side in ("right", "left"):
                compare(padded(rows, side), torch.cat(alone), f"It reads padding on the {side}")
            packed = layer(torch.cat(rows), Packed(lengths, like.device))
            compare(packed, torch.cat(alone), "It reads other sequences of a packed batch")
            for cut in range(1, len(longest), 3) if causal else ():
                changed = torch.cat([longest[:cut], noise(len(longest) - cut)])
                compare(layer(changed[None])[0, :cut], alone[place][:cut], "It sees the future")
    finally:
        layer.train(was_training)
