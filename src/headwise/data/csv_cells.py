"""Keeps a spreadsheet from running a CSV cell as a formula, in a way that reading undoes."""

import re

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"'*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def _needs_escape(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def escape(cell: str) -> str:
    return "'" + cell if _needs_escape(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_escape(cell) else cell
