"""ViT and Swin: the same blocks, with patches for tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from headwise import nn
from headwise.models import building
from headwise.models.building import Dropouts
from headwise.models.encoder import Encoder
from headwise.spec.images import ImageSpec
from headwise.spec.model import EncoderSpec

_ZOOM, _SHIFT, _RECOLOURING = 0.15, 0.1, 0.25


class ImageEncoder(Encoder):
    """In place of ids it takes normalised `[images, 3, height, width]` pixels, of any size."""

    def _body(self, body: EncoderSpec, dropouts: Dropouts) -> tuple[Any, nn.Stack]:
        assert body.image
        self.image: ImageSpec = body.image
        patches = building.patches(body, body.image, dropouts)
        if body.image.stages:
            return patches, building.stages(body, body.image, dropouts)
        return patches, building.stack(body, dropouts)

    def normalised(self, pixels: Tensor) -> Tensor:
        """From `[images, height, width, 3]` values of 0 to 255."""
        mean, deviation = (
            nn.sent(np.array(values, np.float32), pixels.device)
            for values in (self.image.mean, self.image.deviation)
        )
        return ((pixels.float() / 255 - mean) / deviation).permute(0, 3, 1, 2)

    def _stacked(self, pixels: Tensor, first_only: bool) -> Tensor:
        x = self.embeddings(pixels)
        grid = self.embeddings.layout(pixels, x)
        vectors: Tensor = self.stack(x, grid, grid.starts if first_only else None)
        return vectors.reshape(pixels.shape[0], -1, vectors.shape[1])

    def token_vectors(self, ids: Tensor, layout: Any = None, types: Any = None) -> Tensor:
        return self._stacked(ids, False)

    def text_vectors(self, ids: Tensor, layout: Any = None, types: Any = None) -> Tensor:
        first_only = self.spec.pooling == "first" and not self.image.stages
        pooled: Tensor = self.pooling(self._stacked(ids, first_only))
        return pooled


def jittered(pixels: Tensor, strong: bool) -> Tensor:
    """Each image moved and scaled a little. Only if `strong` is it mirrored and recoloured, which
    can change what it means: a letter, an arrow, a ripe fruit."""
    count = len(pixels)

    def spread(most: float, *shape: int) -> Tensor:
        return (2 * torch.rand(count, *shape, device=pixels.device) - 1) * most

    scales = (1 + spread(_ZOOM, 1)) * (1 + spread(_ZOOM / 2, 2))
    if strong:
        scales[:, 0] *= spread(1.0).sign()
        pixels = pixels * (1 + spread(_RECOLOURING, 3, 1, 1)) + spread(_RECOLOURING, 1, 1, 1)
    moves = torch.cat([torch.diag_embed(scales), spread(2 * _SHIFT, 2, 1)], dim=2)
    with torch.autocast(pixels.device.type, enabled=False):
        grid = functional.affine_grid(moves, list(pixels.shape), align_corners=False)
        return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
