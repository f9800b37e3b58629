"""The user's rows with the suspect ones first, to be corrected and trained from."""

import csv
from pathlib import Path
from typing import Any

from headwise.data.columns import SHEET_COLUMNS
from headwise.data.csv_cells import escape
from headwise.data.picture_columns import read_pictures
from headwise.data.table import Table, cell_text
from headwise.runtime.files import replacing


def write_sheet(
    path: Path, table: Table, findings: list[dict[str, Any]], images: str | None = None
) -> None:
    """The column `images` gets whole paths, since the sheet is in another folder."""
    marks: dict[int, list[Any]] = {}
    for finding in (f for f in findings if f["kind"] == "label_error"):
        evidence = finding["evidence"]
        for row, name, chance in zip(
            finding["rows"], evidence["suggested"], evidence["chance"], strict=True
        ):
            marks[row] = [
                name,
                chance,
                "likely label error" if chance > 0.5 else "possible label error",
            ]
    for finding in (f for f in findings if f["kind"] == "conflict"):
        for row in finding["rows"]:
            marks[row] = [
                *marks.get(row, ["", ""])[:2],
                f"same {'image' if images else 'text'}, other label",
            ]
    names = [name for name in table.columns if name not in SHEET_COLUMNS]  # of an earlier audit
    columns = [
        [p.address for p in read_pictures(table, name)] if name == images else table.cells(name)
        for name in names
    ]
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape, [*names, *SHEET_COLUMNS]))
        for row in [*marks, *(row for row in range(len(table)) if row not in marks)]:
            cells = [*(column[row] for column in columns), *marks.get(row, [""] * 3), row + 1]
            writer.writerow(escape(cell_text(cell)) for cell in cells)
