"""A file's bytes to the pixels that a person would see, and those to a model's square."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from headwise.spec.images import ImageSpec

Pixels = NDArray[np.uint8]  # [..., height, width, 3]
MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")  # none runs another program
_LONGEST_SHAPE = 30  # scaled whole, a thin strip would take gigabytes
_LIGHT = 200

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is lower


class Unreadable(Exception):
    """The message says why, as a clause."""


class Decoded(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # in full
    form: str


def decoded(content: bytes | Image.Image, least: int | None = None) -> Decoded:
    too_many = Unreadable(f"it has over {MAX_PIXELS:,} pixels, the limit")
    if content == b"":
        raise Unreadable("it is empty")
    try:
        if isinstance(content, bytes):
            image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        else:
            image, least = content, None  # the caller's stays as it is
        size, form = image.size, image.format or ""
        if size[0] * size[1] > MAX_PIXELS:
            raise too_many
        if least:
            image.draft(None, (least, least))
        upright = ImageOps.exif_transpose(image)
        return Decoded(_in_rgb(upright), size if upright.size == image.size else size[::-1], form)
    except Image.DecompressionBombError:
        raise too_many from None
    except UnidentifiedImageError:
        raise Unreadable(f"it is none of {', '.join(_FORMATS)}") from None
    except Unreadable:
        raise
    except Exception as error:  # each of Pillow's decoders has its own
        raise Unreadable(f"it is damaged: {error}") from None


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
        values = np.nan_to_num(np.asarray(image, np.float32))
        tops = (1, 255) if image.mode == "F" else (255,) if image.mode == "I" else ()
        top = next((top for top in (*tops, 65535) if values.max() <= top), values.max())
        image = Image.fromarray((values.clip(0) * (255 / top)).round().astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    shades = image.convert("L").histogram(image.getchannel("A"))
    behind = "white" if any(shades[:_LIGHT]) else "black"  # so that a white drawing shows too
    return Image.alpha_composite(Image.new("RGBA", image.size, behind), image).convert("RGB")


def cropped(image: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
    """`box` is the left, top, width and height, as shares of the image's."""
    left, top = int(box[0] * image.width), int(box[1] * image.height)
    width, height = max(round(box[2] * image.width), 1), max(round(box[3] * image.height), 1)
    return image.crop((left, top, min(left + width, image.width), min(top + height, image.height)))


def view_of(width: int, height: int, spec: ImageSpec) -> tuple[float, float, float, float]:
    """The part of an image that the model sees: left, top, right and bottom."""
    if spec.shorter is None:
        return 0, 0, width, height
    half = min(width, height) * spec.size / spec.shorter / 2
    return width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half


def fitted(image: Image.Image, spec: ImageSpec) -> Pixels:
    size, short = spec.size, min(image.size)
    if spec.shorter is None or max(image.size) > _LONGEST_SHAPE * short:
        return np.asarray(image.resize((size, size), spec.resample, view_of(*image.size, spec)))
    width, height = (int(spec.shorter * side / short) for side in image.size)
    left, top = (width - size) // 2, (height - size) // 2
    scaled = image.resize((width, height), spec.resample)
    return np.asarray(scaled.crop((left, top, left + size, top + size)))
