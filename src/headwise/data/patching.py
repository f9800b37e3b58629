"""Images as tokens. Each patch stands for its picture, which is decoded only when its batch is
next, so memory does not grow with the data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headwise.data.pictures import Picture
from headwise.data.pixels import Pixels
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.data.tokens import Tokens, Windows
from headwise.errors import InputError
from headwise.spec.images import ImageSpec


class Patcher(Tokenizer):
    """It has no vocabulary, and no file: the model's spec says all."""

    def __init__(self, image: ImageSpec) -> None:
        self.image, self.framing = image, Framing(image.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        return Patcher, (self.image,)

    def save(self, folder: Path) -> None:
        pass

    def id_of(self, token: str) -> None:
        return None

    def encode(self, texts: Sequence[str]) -> Tokens:
        if not all(isinstance(text, Picture) for text in texts):
            raise InputError("This model reads images, and was given text.")
        ones, pictures = np.ones(len(texts), np.int64), np.fromiter(texts, object, len(texts))
        lengths = ones * self.framing.max_length
        return Tokens(np.repeat(pictures, lengths), lengths, lengths, ones, ones, None, ones < 0)


def pictures_of(batch: Windows) -> list[Picture]:
    return list(batch.ids[batch.token_runs.starts])


def decode_ahead(batch: Windows, spec: ImageSpec | None) -> None:
    for picture in pictures_of(batch) if spec else ():
        assert spec
        picture.prepare(spec)


def pixels_of(batch: Windows, spec: ImageSpec) -> Pixels:
    decode_ahead(batch, spec)
    return np.stack([picture.pixels(spec) for picture in pictures_of(batch)])
