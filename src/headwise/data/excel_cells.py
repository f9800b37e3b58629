"""Writes rows to a sheet so that none runs as a formula and none loses digits."""

import datetime
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from headwise.data.table import MAX_COLUMNS, cell_text
from headwise.errors import InputError

MAX_ROWS = 1_048_575  # below the header
MAX_CHARACTERS = 32_767
_DIGITS = 15  # all that Excel keeps of a number
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,11}(\.[0-9]+)?")  # Excel shows a longer one as 1.2E+11
_DATE_FORMATS = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}
_OTHER_FORMATS = "Write .csv, .jsonl or .parquet instead."


def check_size(out: Path, rows: int, columns: int) -> None:
    for count, most, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > most:
            raise InputError(
                f"{out} would have more than the {most:,} {what} that Excel allows. "
                + _OTHER_FORMATS
            )


def check_length(out: Path, row: int, column: str, text: str) -> None:
    # Excel counts UTF-16 units, so an emoji is two.
    long = 2 * len(text) > MAX_CHARACTERS
    if long and len(text.encode("utf-16-le", "replace")) > 2 * MAX_CHARACTERS:
        raise InputError(
            f"Cannot write {out}: {column!r} in data row {row} is longer than the "
            f"{MAX_CHARACTERS:,} characters that Excel allows in a cell. {_OTHER_FORMATS}"
        )


def typed(text: str) -> str | float:
    """The number that `text` spells, if it reads back the same: -1, but not 007 or 1.50."""
    exact = len(text) <= _DIGITS and _PLAIN_NUMBER.fullmatch(text)
    return float(text) if exact and cell_text(float(text)) == text else text


@contextmanager
def _closed_if_whole(book: Any) -> Iterator[Any]:
    """Closing is what writes it, and hides the system's error in one of its own."""
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    yield book
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None


def write_sheet(file: IO[bytes], out: Path, rows: Iterator[list[Any]]) -> None:
    """`rows` begins with the header."""
    import xlsxwriter  # type: ignore[import-untyped]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        settings = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        with _closed_if_whole(xlsxwriter.Workbook(file, settings)) as book:
            sheet, names = book.add_worksheet(), list[str]()
            sheet.freeze_panes(1, 0)
            dates = {kind: book.add_format({"num_format": f}) for kind, f in _DATE_FORMATS.items()}
            for row, cells in enumerate(rows):
                names = names or cells
                check_size(out, row, len(cells))
                for column, cell in enumerate(cells):
                    if isinstance(cell, bool):
                        sheet.write_boolean(row, column, cell)
                    elif _is_exact_number(cell):
                        sheet.write_number(row, column, cell)
                    elif type(cell) in dates and _is_excel_date(cell):
                        sheet.write_datetime(row, column, cell, dates[type(cell)])
                    elif text := cell_text(cell):
                        check_length(out, row, names[column], text)
                        _write_text(sheet, row, column, text)


def _is_exact_number(cell: Any) -> bool:
    if isinstance(cell, int):
        return len(str(abs(cell))) <= _DIGITS
    return isinstance(cell, float) and math.isfinite(cell)


def _is_excel_date(cell: datetime.date) -> bool:
    """Excel has no time zones, no early dates and no microseconds."""
    too_exact = getattr(cell, "tzinfo", None) or getattr(cell, "microsecond", 0)
    return cell.year > 1900 and not too_exact


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    text = text.encode(errors="backslashreplace").decode()
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
