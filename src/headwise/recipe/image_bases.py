"""The model of images that training starts from, and the size at which it reads them."""

import numpy as np

from headwise import console
from headwise.data.pictures import Picture
from headwise.errors import InputError
from headwise.spec import architecture
from headwise.spec.model import ModelSpec
from headwise.spec.settings import Settings

# The default first; `--effort thorough` races them all.
IMAGE_BASES = ("facebook/dinov2-small", "google/vit-base-patch16-224")
_SMALL_SIDE, _PATCHES_FOR_SMALL, _MOST_SIZE = 64, 10, 224


def _usual_side(pictures: list[Picture]) -> int:
    return round(float(np.median([(p.look.width * p.look.height) ** 0.5 for p in pictures])))


def new_image_model(pictures: list[Picture], settings: Settings) -> ModelSpec:
    assert settings.arch
    given = {"size": settings.image_size, "patch": settings.patch_size}
    given |= {"window": settings.window_size}
    sizes = {name: value for name, value in given.items() if value}
    spec = architecture.for_images(settings.arch, _usual_side(pictures), sizes)
    image = spec.encoder.image
    assert image
    console.say(
        f"Training a {'Swin' if image.stages else 'ViT'} from scratch, on images of "
        f"{image.size} pixels in patches of {image.patch}."
    )
    return spec


def at_working_size(
    spec: ModelSpec, pictures: list[Picture], settings: Settings, keep: bool
) -> ModelSpec:
    """A base that sees all of each image. With `keep`, its own size is the default."""
    image = spec.encoder.image
    assert image
    if settings.arch or settings.patch_size or settings.window_size:
        raise InputError(
            "--arch, --patch-size and --window-size shape a new model, and a base's weights would "
            "not fit. Give --arch without --base, or change only --image-size."
        )
    size = settings.image_size or image.size
    if not (keep or settings.image_size):
        # Detail that the files lack cannot be had by enlarging them, and time goes by the pixel.
        small = _usual_side(pictures) <= _SMALL_SIDE and settings.effort != "thorough"
        size = min(size, _PATCHES_FOR_SMALL * image.patch if small and image.grid else _MOST_SIZE)
    size = max(round(size / image.patch), 1) * image.patch
    grid = image.grid and size // image.patch
    image = image.model_copy(update={"size": size, "grid": grid, "shorter": None, "exact": False})
    body = spec.encoder.model_copy(update={"image": image, "max_length": image.tokens})
    return spec.model_copy(update={"encoder": body})
