"""JSON Lines, and JSON documents in the shapes that scripts and pandas write."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from headwise.data.formats.contents import holds_usual_name
from headwise.data.formats.grid import find_layout, grid_chunks, head_of
from headwise.data.formats.source import MAX_CELL_CHARACTERS, Source
from headwise.data.table import Table, check_width, in_chunks, unique_names
from headwise.errors import InputError, listing

MAX_NESTING = 100

_OPENING = re.compile(r'\s*(\[\s*)*\{\s*"|\s*(\[\s*)+"([^"\\]|\\.)*("\s*[,\]]|\\?$)')
_decode = json.JSONDecoder(strict=False).decode  # a tab typed inside a string is clear enough


def looks_like_json(source: Source) -> bool:
    """Lines such as "[urgent] call me" begin with a bracket too."""
    with source.open() as file:
        return bool(_OPENING.match(file.read(2000)))


def json_chunks(source: Source, named_lines: bool) -> Iterator[Table]:
    """`named_lines` if the file's name says JSON Lines, where a lone object is one row."""
    start = [line for _, line in islice(_filled_lines(source), 2)]
    if not start:
        raise InputError(f"{source.name} is empty.")
    is_array = start[0].lstrip().startswith("[")
    if _is_whole(start[0]) if len(start) > 1 else named_lines and not is_array:
        return _record_chunks(
            source, lambda: ((n, _parsed(source, n, line)) for n, line in _filled_lines(source))
        )
    with source.open() as file:
        document = _parsed(source, 1, file.read())
    rows = _unwrapped(source, document) if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise InputError(f"{source.name} holds one value, where a list of rows is needed.")
    if rows and all(isinstance(row, list) for row in rows):
        records = list(enumerate(rows, 1))
        return grid_chunks(source, find_layout(source, head_of(records)), records)
    return _record_chunks(source, lambda: enumerate(rows, 1), "item")


def _filled_lines(source: Source) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in source.lines() if line.strip())


def _is_whole(line: str) -> bool:
    try:
        _decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _parsed(source: Source, line: int, text: str) -> Any:
    too_deep = f"JSON is nested more than {MAX_NESTING} deep, the limit."
    try:
        value = _decode(text)
    except RecursionError:
        raise source.error(line, too_deep) from None
    except ValueError as error:
        line += getattr(error, "lineno", 1) - 1
        raise source.error(line, f"not valid JSON ({getattr(error, 'msg', error)}).") from None
    if len(text) > MAX_CELL_CHARACTERS or text.count("[") + text.count("{") > MAX_NESTING:
        level = [value]
        for _ in range(MAX_NESTING):
            level = [inner for outer in level for inner in _inside(outer)]
            source.check_cell(line, max((len(v) for v in level if isinstance(v, str)), default=0))
        if any(isinstance(inner, list | dict) for inner in level):
            raise source.error(line, too_deep)
    return value


def _inside(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _record_chunks(
    source: Source, items: Callable[[], Iterable[tuple[int, Any]]], unit: str = "line"
) -> Iterator[Table]:
    def objects() -> Iterator[dict[str, Any]]:
        for number, item in items():
            if not isinstance(item, dict | str | None):
                raise InputError(
                    f"{source.name}, {unit} {number}: each {unit} must be a JSON object or a text."
                )
            yield item if isinstance(item, dict) else {} if item is None else {"text": item}

    keys: dict[str, None] = {}
    for record in objects():  # a first pass, since a key may appear only in the last row
        keys.update(dict.fromkeys(record))
        check_width(source.name, len(keys))
    if not keys:
        raise InputError(f"{source.name} is empty.")
    rows = ([record.get(key) for key in keys] for record in objects())
    return in_chunks(source.name, unique_names(source.name, keys), rows)


def _unwrapped(source: Source, document: dict[str, Any]) -> list[Any]:
    """The rows in an object, which may also be one row."""
    values = list(document.values())
    if isinstance(document.get("text"), str) or not any(isinstance(v, list | dict) for v in values):
        return [document]
    names, data = document.get("columns", ()), document.get("data", ())
    is_split = isinstance(names, list) and isinstance(data, list)  # pandas' "split"
    if is_split and all(isinstance(row, list) and len(row) == len(names) for row in data):
        names = unique_names(source.name, names)
        return [dict(zip(names, row, strict=True)) for row in data]
    if all(isinstance(value, dict) for value in values):
        inner = list(dict.fromkeys(key for value in values for key in value))
        if _name_like(inner) > _name_like(document):  # pandas' "index"
            return values
        return [{name: cells.get(key) for name, cells in document.items()} for key in inner]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    of_objects = [key for key, rows in lists.items() if rows and isinstance(rows[0], dict)]
    are_columns = len(lists) == len(values) and len({len(cells) for cells in values}) == 1
    if are_columns and (not of_objects or any(map(holds_usual_name, {*lists} - {*of_objects}))):
        return [dict(zip(lists, row, strict=True)) for row in zip(*values, strict=True)]
    if len(found := of_objects or list(lists)) != 1:
        raise InputError(
            f"Cannot tell which of {listing(found or document)} in {source.name} holds the rows. "
            "The file needs one list of objects, or lists of one length."
        )
    if len(document) > 1:
        source.notes.append(f"rows are under {found[0]!r}")
    return lists[found[0]]


def _name_like(keys: Iterable[str]) -> tuple[bool, bool, int]:
    """Greater for the names of columns than for the keys of rows."""
    keys = list(keys)
    plain = [key for key in keys if not any(map(str.isdigit, key))]
    return bool(plain), any(map(holds_usual_name, plain)), -len(keys)
