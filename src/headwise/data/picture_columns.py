"""A table's column of images: paths, a zip's members, bytes or Pillow images."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from headwise import console
from headwise.data.formats.archive import members
from headwise.data.pictures import Picture, decoders, is_image_name
from headwise.data.table import Table, cell_text
from headwise.errors import InputError

_SAMPLED, _NAMED = 50, 10


def _is_image(cell: Any) -> bool:
    if isinstance(cell, str | os.PathLike):
        return is_image_name(name := str(cell).strip()) and "://" not in name
    return isinstance(cell, Image.Image | bytes) or (isinstance(cell, dict) and "bytes" in cell)


def holds_pictures(table: Table, column: str) -> bool:
    cells = [cell for cell in table.sample(column, _SAMPLED) if cell is not None and cell != ""]
    return sum(map(_is_image, cells)) > 0.8 * len(cells)


def read_pictures(table: Table, column: str) -> list[Picture]:
    """A path starts from the table's folder or, if there is no such file, the working one."""
    home = Path(table.source).parent if os.path.isfile(table.source) else Path()  # noqa: PTH113 (never raises)

    @cache
    def within(archive: Path) -> dict[str, Picture]:
        return members(archive) if os.path.isfile(archive) else {}  # noqa: PTH113

    def found(name: str) -> Picture:
        path = Path(os.path.expanduser(name.strip().replace("\\", "/")))  # noqa: PTH111 (likewise)
        for place in ((home / path).absolute(), path.absolute()):
            if os.path.isfile(place):  # noqa: PTH113
                return Picture.of(name, place, str(place))
            for archive in (folder for folder in place.parents if folder.suffix.lower() == ".zip"):
                if member := within(archive).get(place.relative_to(archive).as_posix()):
                    return Picture.of(name, member.origin, member.address)
        return Picture.of(name, home / path)

    def picture(row: int, cell: Any) -> Picture:
        if isinstance(cell, dict):  # as the hub's data sets store them
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, Image.Image | bytes):
            return Picture.of(f"image {row}", cell)
        return cell if isinstance(cell, Picture) else found(cell_text(cell))

    return [picture(row, cell) for row, cell in enumerate(table.cells(column), table.first_row + 1)]


def name_unreadable(pictures: list[Picture], first_row: int = 0) -> None:
    faulty = [(row, p) for row, p in enumerate(pictures, first_row + 1) if p.fault]
    for row, picture in faulty[:_NAMED]:
        console.warn(f"Skipped {picture[-200:]!r} (data row {row:,}): {picture.fault}.")
    if rest := faulty[_NAMED:]:
        console.warn(
            f"Skipped {len(rest):,} more unreadable: {', '.join(p for _, p in rest[:100])}"
        )


def readable(pictures: list[Picture], source: str) -> list[bool]:
    """Looks at each, and names those that it cannot."""
    with console.progress("Opening the images") as advance:
        for done, _ in enumerate(decoders().map(lambda picture: picture.look, pictures), 1):
            advance(done, len(pictures), "")
    if all(picture.fault for picture in pictures):
        raise InputError(
            f"No image of {source} can be read. The first is {pictures[0][-200:]!r}, and "
            f"{pictures[0].fault}. A table's paths start from its own folder."
        )
    name_unreadable(pictures)
    return [not picture.fault for picture in pictures]
