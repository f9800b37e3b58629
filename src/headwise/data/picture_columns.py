"""A table's column of images: paths, a zip's members, bytes or Pillow images."""
# ruff: noqa: PTH111, PTH112, PTH113

from functools import cached_property
from io import IOBase
from os import PathLike
from os.path import expanduser, isdir, isfile
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
from PIL import Image

from headwise import console
from headwise.data.formats.archive import members
from headwise.data.pictures import Picture, decoders, is_image_name
from headwise.data.table import Table, cell_text
from headwise.errors import InputError, listing

_SAMPLED, _PROBED, _NAMED = 50, 5, 10
_USUAL_ENDINGS = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".tif", ".webp", ".bmp")


def _is_image(cell: Any) -> bool:
    if isinstance(cell, str | PathLike):
        return is_image_name(name := str(cell).strip()) and "://" not in name
    return isinstance(cell, Image.Image | bytes) or (isinstance(cell, dict) and "bytes" in cell)


class _Finder:
    """Where a column's names lead. os.path is used since it never raises, whatever the cell."""

    def __init__(self, table: Table, column: str) -> None:
        self._source, self._zips = Path(table.source), dict[Path, dict[str, Picture]]()
        self._home = self._source.parent.absolute() if isfile(self._source) else Path.cwd()
        cells = table.sample(column, _PROBED)
        self._some = [
            n for c in cells if isinstance(c, str | int | PathLike) and (n := str(c).strip())
        ]

    def _at(self, root: Path, name: str) -> Picture | None:
        stem = root / expanduser(name.strip().replace("\\", "/"))
        for ending in ("",) if is_image_name(name.strip()) else ("", *_USUAL_ENDINGS):
            if isfile(place := Path(f"{stem}{ending}")):
                return Picture.of(name, place, str(place))
            for archive in (f for f in place.parents if f.suffix.lower() == ".zip" and isfile(f)):
                if archive not in self._zips:
                    self._zips[archive] = members(archive)
                if member := self._zips[archive].get(place.relative_to(archive).as_posix()):
                    return Picture.of(name, member.origin, member.address)
        return None

    def _leads_to_images(self, root: Path) -> bool:
        found = (self._at(root, name) for name in self._some)
        return any(picture and is_image_name(picture.address) for picture in found)

    @cached_property
    def roots(self) -> list[Path]:
        """The table's folder and the working one, or else the folder or zip beside the table."""
        if any(map(self._leads_to_images, usual := [self._home, Path.cwd()])):
            return usual
        beside = sorted(self._home.iterdir()) if isfile(self._source) else []
        places = [p for p in beside if isdir(p) or (p.suffix.lower() == ".zip" and is_zipfile(p))]
        found = [place for place in places if self._leads_to_images(place)]
        found = [p for p in found if p.stem == self._source.stem] or found
        if len({place.stem for place in found}) > 1:
            raise InputError(
                f"The images of {self._source} may be in {listing(p.name for p in found)}. Put the "
                "right folder before each name, or move the table into it."
            )
        return found[:1]

    def find(self, name: str) -> Picture:
        found = (self._at(root, name) for root in [*self.roots, self._home] if name.strip())
        return next(filter(None, found), Picture.of(name, self._home / name))


def holds_pictures(table: Table, column: str) -> bool:
    cells = [cell for cell in table.sample(column, _SAMPLED) if cell is not None and cell != ""]
    return sum(map(_is_image, cells)) > 0.8 * len(cells)


def names_pictures(table: Table, column: str) -> bool:
    """Whether its cells are the names of images that are there, less their extensions."""
    cells = [cell_text(cell).strip() for cell in table.sample(column, _SAMPLED)]
    distinct = len({*cells}) > 0.9 * len(cells)  # or they are labels
    distinct &= all(cell.isascii() or "/" in cell for cell in cells)  # or they are Chinese
    return (
        distinct and not any(" " in cell for cell in cells) and bool(_Finder(table, column).roots)
    )


def read_pictures(table: Table, column: str) -> list[Picture]:
    found = _Finder(table, column).find

    def picture(row: int, cell: Any) -> Picture:
        if isinstance(cell, dict):  # as the hub's data sets store them
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, Image.Image | bytes):
            return Picture.of(f"image {row}", cell)
        return cell if isinstance(cell, Picture) else found(cell_text(cell))

    return [picture(row, cell) for row, cell in enumerate(table.cells(column), table.first_row + 1)]


def as_images(data: Any) -> Any:
    """What a caller may hold an image as, to a list of cells. Anything else stays as it is."""

    def cell(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return item.read() if isinstance(item, IOBase) else item
        if item.dtype != np.uint8 or item.shape[2:] not in ((), (3,), (4,)) or item.ndim < 2:
            raise InputError("An image in an array must be uint8, and [height, width, 3] or grey.")
        return Image.fromarray(item)

    pixels = isinstance(data, np.ndarray) and data.dtype.kind in "uif"
    if isinstance(data, bytes | Image.Image | IOBase) or (pixels and data.ndim < 4):
        return [cell(data)]
    return [*map(cell, data)] if pixels or isinstance(data, list) else data


def name_unreadable(pictures: list[Picture], first_row: int = 0) -> None:
    faulty = [(row, p) for row, p in enumerate(pictures, first_row + 1) if p.fault]
    for row, picture in faulty[:_NAMED]:
        console.warn(f"Skipped {picture[-200:]!r} (data row {row:,}): {picture.fault}.")
    if rest := faulty[_NAMED:]:
        console.warn(
            f"Skipped {len(rest):,} more unreadable: {', '.join(p for _, p in rest[:100])}"
        )


def check_read(pictures: list[Picture], table: Table) -> None:
    """After a model has run on a table's `pictures`."""
    if pictures and not table.first_row and all(picture.fault for picture in pictures):
        raise InputError(f"Cannot read the image {pictures[0][-200:]!r}: {pictures[0].fault}.")
    name_unreadable(pictures, table.first_row)


def readable(pictures: list[Picture], source: str) -> list[bool]:
    """Looks at each, and names those that it cannot."""
    with console.progress("Opening the images") as advance:
        for done, _ in enumerate(decoders().map(lambda picture: picture.look, pictures), 1):
            advance(done, len(pictures), "")
    if all(picture.fault for picture in pictures):
        raise InputError(
            f"No image of {source} can be read. The first is {pictures[0][-200:]!r}, and "
            f"{pictures[0].fault}. A table's paths start from its own folder, or one beside it."
        )
    name_unreadable(pictures)
    return [not picture.fault for picture in pictures]
