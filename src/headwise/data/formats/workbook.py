"""Excel workbooks: which sheet, and its cells as Excel shows them."""

import zipfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from headwise.data.formats.contents import holds_usual_name
from headwise.data.formats.grid import find_layout, grid_chunks, head_of, trimmed
from headwise.data.formats.header import MAX_TITLE_ROWS
from headwise.data.formats.source import Source, check_unpacked
from headwise.data.table import Table
from headwise.errors import InputError, listing


def workbook_chunks(source: Source) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        if source.start(2) == b"PK":
            with zipfile.ZipFile(source.path) as archive:
                unpacked = sum(part.file_size for part in archive.infolist())
            check_unpacked(source, source.path.stat().st_size, unpacked)
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            if source.options.sheet is not None:
                names = [_named_sheet(source, source.options.sheet, names)]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {source.name} as an Excel workbook: {error}. "
            "It may be damaged, too large, or protected by a password."
        ) from None
    sheet = _sheet_with_table(source, [sheet for sheet in sheets if sheet.start is not None])
    records = list(enumerate(_rows(sheet), sheet.start[0] + 1))
    yield from grid_chunks(source, find_layout(source, head_of(records)), records)


def _named_sheet(source: Source, wanted: str, names: list[str]) -> str:
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    known = numbered | {name.strip().casefold(): name for name in names}
    if (name := known.get(wanted.strip().casefold())) is None:
        raise InputError(f"{source.name} has no sheet {wanted!r}, only {listing(names, 30)}.")
    return name


def _sheet_with_table(source: Source, sheets: list[Any]) -> Any:
    """The only sheet with anything in it, or the only one that is not notes."""
    if not sheets:
        raise InputError(f"{source.name} is empty.")

    def promise(sheet: Any) -> tuple[bool, bool, bool]:
        rows = [trimmed(row) for row in islice(sheet.iter_rows(), MAX_TITLE_ROWS)]
        expected = any(cell in source.options.names for row in rows for cell in row)
        usual = any(sum(map(holds_usual_name, row)) > 1 for row in rows)
        return expected, usual, sheet.width > 1 and sheet.height > 1

    ranks = [promise(sheet) for sheet in sheets]
    best = sheets[ranks.index(max(ranks))]
    # A list of texts beside a summary table is not notes.
    outgrown = not any(max(ranks)[:2]) and any(sheet.height > best.height for sheet in sheets)
    if ranks.count(max(ranks)) > 1 or outgrown:
        names = listing((sheet.name for sheet in sheets), 30)
        raise InputError(f"{source.name} has the sheets {names}. Name one with --sheet.")
    if others := [sheet.name for sheet in sheets if sheet is not best]:
        source.warn(f"read the sheet {best.name!r}, not {listing(others)}. --sheet names another.")
    return best


def _rows(sheet: Any) -> list[list[Any]]:
    rows = [[_as_shown(cell) for cell in row] for row in sheet.to_python()]
    top, left = sheet.start
    for (first_row, first), (last_row, last) in sheet.merged_cell_ranges or []:
        first_row, first = first_row - top, first - left
        if not (0 <= first_row < len(rows) and 0 <= first < sheet.width):
            continue
        value = rows[first_row][first]
        is_banner = sum(cell != "" for cell in rows[first_row]) == 1  # a title, said once
        span = 1 if is_banner else min(last - left + 1, sheet.width) - first
        for row in rows[first_row : last_row - top + 1]:
            row[first : first + span] = [value] * span
    return rows


def _as_shown(cell: Any) -> Any:
    """Excel keeps every number as a float, and shows a whole one without a point."""
    return int(Decimal(repr(cell))) if isinstance(cell, float) and cell.is_integer() else cell
