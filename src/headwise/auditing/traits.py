"""What can be measured of a row without a model, and how to give a row another value of it."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from headwise.data.pictures import are_pictures, pictures_in, thumbnails
from headwise.data.pixels import cropped
from headwise.data.texts import Pair, pair

_LARGEST_EDIT = 1000  # pixels


class Trait(NamedTuple):
    name: str
    unit: str
    values: Any  # one for each row
    scaled: Callable[[Any, float], str]  # a row, with that many times its value
    natural: bool = False  # whether kinds of things may well differ in it


def edited(text: str, edit: Callable[[str], str]) -> str:
    return pair(text.first, edit(text.second)) if isinstance(text, Pair) else str(edit(text))


def _lengthened(text: str, ratio: float) -> str:
    return edited(text, lambda s: (f"{s} " * 9)[: max(int(len(s) * ratio), 1)])


def _resized(picture: Any, ratio: float) -> Any:
    sides = (picture.look.width, picture.look.height)
    size = tuple(min(max(round(side * ratio), 1), _LARGEST_EDIT) for side in sides)
    return picture.edited(lambda image: image.resize(size))


def _reshaped(picture: Any, ratio: float) -> Any:
    """By cutting off what is too much."""
    across, down = min(ratio, 1), min(1 / ratio, 1)
    return picture.edited(partial(cropped, box=((1 - across) / 2, (1 - down) / 2, across, down)))


def _enhanced(kind: Any) -> Callable[[Any, float], str]:
    return lambda picture, ratio: picture.edited(lambda image: kind(image).enhance(ratio))


def traits_of(texts: Sequence[str]) -> list[Trait]:
    if not are_pictures(texts):
        return [Trait("length", "characters", np.array([len(t) for t in texts]), _lengthened)]
    small = thumbnails(texts)
    width, height = np.array([picture.look[1:3] for picture in pictures_in(texts)], float).T
    colour = np.ptp(small, axis=3).mean(axis=(1, 2))
    brightness = small.mean(axis=(1, 2, 3))
    return [
        Trait("size", "pixels a side", np.sqrt(width * height), _resized),
        Trait("shape", "times as wide as high", width / height, _reshaped),
        Trait("brightness", "of 255", brightness, _enhanced(ImageEnhance.Brightness), True),
        Trait("colourfulness", "of 255", colour, _enhanced(ImageEnhance.Color), True),
    ]


def _compressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file).convert("RGB")


IMAGE_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "saving as a JPEG": _compressed,
    "a darker exposure": lambda image: ImageEnhance.Brightness(image).enhance(0.75),
    "a slight crop": partial(cropped, box=(0.08, 0.04, 0.9, 0.9)),
}
