"""A table's label cells, as what each task learns: a name, several names, a number or spans."""

import ast
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

from headwise import console
from headwise.data.spans import Span, chunks, parse_tag, read_span, scheme_of, spans_of
from headwise.data.table import Table, cell_text
from headwise.data.texts import Words
from headwise.errors import InputError, listing
from headwise.spec.settings import TaskName

Label = str | tuple[str, ...] | float | tuple[Span, ...]
LabelType = Literal["text", "integer", "boolean"]

_YES = ("1", "1.0", "true", "yes", "y", "x", "是")
_NO = ("0", "0.0", "false", "no", "n", "", "否")
FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_SEPARATORS = [re.compile(marks) for marks in (r"\|", "[;；]", "[,，、]", r"\r?\n")]


class Labels(NamedTuple):
    values: list[Any]  # a Label for each row, or None where it has none
    label_type: LabelType = "text"
    tag_scheme: str | None = None


def names_in(label: Label) -> tuple[str, ...]:
    if isinstance(label, tuple):
        return tuple(item.label if isinstance(item, Span) else item for item in label)
    return (label,) if isinstance(label, str) else ()


def renamed(label: Any, changes: Mapping[str, str]) -> Any:
    if isinstance(label, Span):
        return label._replace(label=renamed(label.label, changes))
    if isinstance(label, tuple):
        return tuple(sorted({renamed(item, changes) for item in label}))
    return changes.get(label, label)


def spelling_key(name: str) -> str:
    """Equal for "Spam" and "spam", and for "1" and pandas' "1.0". "A" and "a" may be grades."""
    if re.fullmatch(r"-?\d+\.0", name):
        return name.removesuffix(".0")
    return name.casefold() if len(name) > 1 else name


def without_unit(cell: str) -> str:
    """A number as written, less a currency sign or a per cent sign."""
    return re.sub(r"^\s*(-?)[$€£¥￥]\s*|\s*[%$€£¥￥元]\s*$", r"\1", cell).strip()


def as_list(cell: Any) -> list[Any] | None:
    """A cell that is a list, or holds one as JSON or as pandas prints it."""
    if isinstance(cell, str):
        if cell.startswith("[") and cell.rstrip().endswith("]"):
            with suppress(ValueError, RecursionError):
                return list(json.loads(cell))
            # Python would read numpy's ['a' 'b'] as the one string 'ab'.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return list(ast.literal_eval(re.sub(r"(?<=[^\s,[]')\s+(?=')", ",", cell)))
        return None
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(cell) if isinstance(cell, list | tuple | set) else None


def separator_in(cells: Collection[str]) -> re.Pattern[str] | None:
    return next((marks for marks in _SEPARATORS if any(map(marks.search, cells))), None)


def read_labels(
    table: Table, columns: Sequence[str], task: TaskName, texts: list[str], known: Collection[str]
) -> Labels:
    """`known` are a model's own labels, which are never taken for lists."""
    if task in ("regress", "tag") and len(columns) > 1:
        raise InputError(f"--task {task} takes one --label column, not {listing(columns)}.")
    if task == "regress":
        cells = [without_unit(cell) for cell in table.texts(columns[0])]
        return Labels(_each_row(table, columns[0], partial(_number, comma=_comma_in(cells)), cells))
    if task == "tag":
        return _spans(table, columns[0], texts)
    parts = label_parts(table, columns, known if task == "multilabel" else None)
    label_type = _type_of(item for items in parts for item in items or ())
    names = [None if items is None else tuple(sorted(_names(items))) for items in parts]
    if task == "multilabel":
        return Labels(names, label_type)
    return Labels(_each_row(table, ", ".join(columns), _only_name, names), label_type)


def label_parts(
    table: Table, columns: Sequence[str], unless_one_of: Collection[str] | None = None
) -> list[list[Any] | None]:
    """Each row's labels as written. Text is divided at its separators only if the labels that
    must stay whole are given."""
    if len(columns) > 1:
        flags = [_each_row(table, name, _flag, table.texts(name)) for name in columns]
        return [
            [name for name, on in zip(columns, row, strict=True) if on]
            for row in zip(*flags, strict=True)
        ]
    cells, whole, separator = table.cells(columns[0]), {*(unless_one_of or ())}, None
    if unless_one_of is not None:
        separator = separator_in({c for c in cells if isinstance(c, str)} - whole)

    def parts(cell: Any) -> list[Any] | None:
        if (items := as_list(cell)) is None:
            if not cell_text(cell).strip():
                return None
            divides = separator and isinstance(cell, str) and cell.strip() not in whole
            items = separator.split(cell) if separator and divides else [cell]
        if any(isinstance(item, list | tuple | dict | bytes) for item in items):
            raise ValueError(f"{cell!r:.60} is not a label or a list of labels")
        cell_text(items).encode()  # half of a surrogate pair is no text
        return items

    return _each_row(table, columns[0], parts, cells)


def _each_row(table: Table, column: str, read: Callable[..., Any], *cells: list[Any]) -> list[Any]:
    values: list[Any] = []
    try:
        for row in zip(*cells, strict=True):
            values.append(read(*row))
    except ValueError as error:
        where = f"{table.source}, data row {table.first_row + len(values) + 1}"
        raise InputError(f"{where}, column {column!r}: {error}.") from None
    return values


def _names(items: list[Any]) -> set[str]:
    return {cell_text(item).strip() for item in items} - {""}


def _only_name(names: tuple[str, ...] | None) -> str | None:
    if names and len(names) > 1:
        raise ValueError(f"a row has one class, not {listing(names)}. Try --task multilabel")
    return names[0] if names else None


def _flag(cell: str) -> bool:
    if (flag := FLAGS.get(cell.strip().lower())) is None:
        raise ValueError(f"each of several label columns holds 0 or 1, not {cell!r:.60}")
    return flag


def _comma_in(cells: list[str]) -> str | None:
    """What a comma stands for in a column of numbers: "." or nothing. None if no cell shows it."""
    marked = [cell for cell in cells if "," in cell]
    if any(not re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell) for cell in marked):
        return "."
    return "" if any("." in cell or cell.count(",") > 1 for cell in cells) else None


def _number(text: str, comma: str | None) -> float | None:
    if comma is None and "," in text:
        raise ValueError(
            f"the comma in {text!r} may mark thousands or decimals. Write decimals with a point, "
            "and thousands without a mark"
        )
    with suppress(ValueError):
        if not text or math.isfinite(number := float(text.replace(",", comma or ""))):
            return number if text else None
    raise ValueError(
        f"{text!r:.60} is not a number. Empty the cell or, for classes, add --task classify"
    )


def _type_of(cells: Iterable[Any]) -> LabelType:
    kinds: set[LabelType] = set()
    for cell in cells:
        if not isinstance(cell, Real) or cell % 1:
            return "text"
        kinds.add("boolean" if isinstance(cell, bool) else "integer")
    return kinds.pop() if len(kinds) == 1 else "text"


def _spans(table: Table, column: str, texts: list[str]) -> Labels:
    def items_of(cell: Any, text: str) -> list[Any] | None:
        items = as_list(cell)
        if items is None and cell_text(cell).strip():
            raise ValueError(f"{cell!r:.60} is not a list of spans or tags")
        if items and isinstance(text, Words):
            if not all(isinstance(item, str) for item in items):
                raise ValueError(f"tags must be names such as 'B-PER', not {listing(items, 3)}")
            if len(items) != len(text.bounds):
                raise ValueError(f"{len(text.bounds):,} words have {len(items):,} tags")
        return items

    rows = _each_row(table, column, items_of, table.cells(column), texts)
    tagged = [tags for tags, t in zip(rows, texts, strict=True) if tags and isinstance(t, Words)]
    scheme = scheme_of(tagged) if tagged else "spans"
    if scheme in ("BIO", "BIOES"):
        firsts = (tags[first] for tags in tagged for first, _, _ in chunks(tags, scheme))
        if strays := sum(parse_tag(tag)[0] in ("I", "E") for tag in firsts):
            console.warn(
                f"{table.source}: {console.plural(strays, 'tag')} continuing no entity, which "
                f"{scheme} does not allow. Each is read as the beginning of one."
            )

    def spans(items: list[Any] | None, text: str) -> tuple[Span, ...] | None:
        if items is None:
            return None
        if isinstance(text, Words):
            return tuple(spans_of(items, text.bounds, scheme))
        return tuple(sorted({read_span(item, text) for item in items}))

    return Labels(_each_row(table, column, spans, rows, texts), tag_scheme=scheme)
