"""A column of dates, as numbers that sort."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from headwise.data.table import Table
from headwise.errors import InputError

_DATE = re.compile(
    r"(\d{1,4})[-/.年](\d{1,2})[-/.月](\d{1,4})日?"
    r"(?:[ T,]+(\d{1,2}):(\d\d)(?::(\d\d))? ?([ap]m)?)?",
    re.IGNORECASE,
)


def _seconds(cell: str, day_first: bool) -> float:
    with suppress(ValueError):
        if np.isfinite(number := float(cell)):
            return number
    if found := _DATE.fullmatch(cell):
        a, b, c, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
        if len(found[1]) != 4 and len(found[3]) != 4:
            raise ValueError
        year, month, day = (
            (a, b, c) if len(found[1]) == 4 else (c, b, a) if day_first else (c, a, b)
        )
        hour = hour % 12 + 12 * (found[7].lower() == "pm") if found[7] else hour
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    moment = datetime.fromisoformat(cell)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read_times(table: Table, column: str, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Day and month may come in either order, if only one fits or both sort alike."""
    cells, readings, failed = table.texts(column), [], 0
    for day_first in (True, False):
        times: list[float] = []
        try:
            for row in rows.tolist():
                times.append(_seconds(cells[row].strip(), day_first))
        except ValueError:
            failed = max(failed, rows[len(times)])
        else:
            readings.append(np.array(times))
    if not readings:
        raise InputError(
            f"{table.source}, data row {failed + 1}: {cells[failed]!r:.60} in {column!r} is not "
            "a date such as 2026-03-01, or a number."
        )
    if (readings[0].argsort(kind="stable") != readings[-1].argsort(kind="stable")).any():
        raise InputError(
            f"The dates in {column!r} could have the day or the month first. "
            "Write them with the year first, as 2026-03-01."
        )
    return readings[0]
