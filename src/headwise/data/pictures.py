"""An image as a row. It is a string, its name, so that whatever handles rows need not know it."""

import base64
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headwise.data import pixels
from headwise.data.pixels import Pixels, Unreadable
from headwise.spec.images import ImageSpec

# HEIC is listed so that such a file is named as unreadable, and not passed over as no image.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic"),
)
MAX_BYTES = 256_000_000
THUMBNAIL = 32
_CHARACTERS = 600  # a text of about as many costs a model as much
_KEPT_SIDE = 64  # reading so few pixels again would cost more than keeping them

Origin = Path | tuple[zipfile.ZipFile, zipfile.ZipInfo] | bytes | Image.Image | Pixels


class Look(NamedTuple):
    """What is known of an image without a model."""

    digest: bytes
    width: int
    height: int
    form: str
    thumbnail: Pixels


@cache
def decoders() -> ThreadPoolExecutor:
    """Pillow lets other threads run while it works. Their number bounds the memory."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "decoder")


class Picture(str):
    """`address` finds it from any folder. `fault` says why it is unreadable, once that is known."""

    origin: Origin
    address: str
    edit: Callable[[Image.Image], Image.Image] | None = None
    fault: str | None = None
    _ahead: tuple[ImageSpec, Future[Pixels]] | None = None

    @staticmethod
    def of(name: str, origin: Origin, address: str | None = None) -> "Picture":
        picture = Picture(name)
        picture.origin, picture.address = origin, address or str(name)
        return picture

    def edited(self, edit: Callable[[Image.Image], Image.Image]) -> "Picture":
        copy = Picture.of(self, self.origin, self.address)
        copy.edit = edit
        return copy

    def _content(self) -> bytes | Image.Image:
        origin = self.origin
        if isinstance(origin, np.ndarray):
            return Image.fromarray(origin)
        if isinstance(origin, bytes | Image.Image):
            return origin
        try:
            if not self.strip() and isinstance(origin, Path):
                raise Unreadable("its cell is blank")
            if isinstance(origin, Path) and not origin.is_file():
                raise Unreadable("there is no such file")
            size = origin.stat().st_size if isinstance(origin, Path) else origin[1].file_size
            if size > MAX_BYTES:
                raise Unreadable(f"it is over the limit of {MAX_BYTES // 10**6} MB")
            if isinstance(origin, Path):
                return origin.read_bytes()
            with origin[0].open(origin[1]) as member:
                return member.read(size)
        except (
            OSError,
            ValueError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise Unreadable(getattr(error, "strerror", None) or str(error)) from None

    def image(self, least: int | None = None) -> Image.Image:
        """Upright and in RGB. A large JPEG may come smaller, but with sides of `least` or more."""
        image = pixels.decoded(self._content(), least).image
        return self.edit(image) if self.edit else image

    @cached_property
    def look(self) -> Look:
        try:
            content = self._content()
            image, (width, height), form = pixels.decoded(content, 2 * THUMBNAIL)
        except Unreadable as error:
            self.fault = str(error)
            return Look(b"", 0, 0, "", np.zeros((THUMBNAIL, THUMBNAIL, 3), np.uint8))
        stored = content if isinstance(content, bytes) else image.tobytes()
        small = np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))
        return Look(hashlib.blake2b(stored, digest_size=8).digest(), width, height, form, small)

    def prepare(self, spec: ImageSpec) -> Future[Pixels]:
        """Starts on what `pixels` will give."""
        ahead = self._ahead
        if ahead is None or ahead[0] != spec:
            ahead = self._ahead = spec, decoders().submit(self._fitted, spec)
        return ahead[1]

    def pixels(self, spec: ImageSpec) -> Pixels:
        ready = self.prepare(spec).result()
        if spec.size > _KEPT_SIDE:
            self._ahead = None
        return ready

    def _fitted(self, spec: ImageSpec) -> Pixels:
        """Grey if it is unreadable, so that the rest of its batch still runs."""
        if isinstance(self.origin, np.ndarray):  # as a model was given it, and then changed
            return self.origin
        try:
            return pixels.fitted(self.image(None if spec.exact else 2 * spec.size), spec)
        except Unreadable as error:
            self.fault = str(error)
            return np.full((spec.size, spec.size, 3), 128, np.uint8)

    def data_url(self, side: int) -> str | None:
        """A small JPEG, for a page; None if the file has gone."""
        try:
            image, file = self.image(side).copy(), io.BytesIO()
        except Unreadable:
            return None
        image.thumbnail((side, side))
        image.save(file, "JPEG", quality=85)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def are_pictures(texts: Sequence[str]) -> bool:
    return len(texts) > 0 and isinstance(texts[0], Picture)


def pictures_in(texts: Iterable[str]) -> list[Picture]:
    return [text for text in texts if isinstance(text, Picture)]


def thumbnails(texts: Sequence[str]) -> Pixels:
    return np.stack([picture.look.thumbnail for picture in pictures_in(texts)])


def sizes_of(texts: Sequence[str]) -> NDArray[np.int64]:
    """In characters, by which work is shared out."""
    if are_pictures(texts):
        return np.full(len(texts), _CHARACTERS)
    return np.fromiter(map(len, texts), np.int64, len(texts))
