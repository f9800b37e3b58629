"""Works out from the labels what is to be learned."""

import re
from collections import Counter
from collections.abc import Sequence

from headwise.data.labels import as_list, label_parts, separator_in, without_unit
from headwise.data.spans import is_span
from headwise.data.table import Table, cell_text
from headwise.errors import InputError, listing
from headwise.spec.settings import TaskName

QUANTITY = re.compile(
    r"score|rating|stars|similarity|relatedness|price|amount|cost|count|(?<![a-z])age\b"
    r"|days|hours|minutes|duration|year|评分|分数|得分|价格|金额",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")  # 007 is a code
_MOST_FRACTIONAL_CLASSES = 5
_MOST_GRADES = 11


def task_of(
    tables: Sequence[Table], label: Sequence[str], word_lists: bool, before: TaskName | None = None
) -> TaskName:
    """`before` is the task of the model whose training goes on, which settles doubtful cases."""
    if len(label) > 1:
        one_hot = all(len(names or ()) == 1 for t in tables for names in label_parts(t, label))
        return "classify" if one_hot and before != "multilabel" else "multilabel"
    cells = [cell for table in tables for cell in table.cells(label[0])]
    lists = [items for cell in cells if (items := as_list(cell)) is not None]
    if word_lists or any(is_span(item) for items in lists for item in items):
        return "tag"
    if before == "multilabel" or any(len(items) != 1 for items in lists):
        return "multilabel"
    values = Counter(text for cell in cells if (text := cell_text(cell).strip()))
    bare = Counter(without_unit(value) for value in values.elements())
    numbers = Counter({v: rows for v, rows in bare.items() if _NUMBER.fullmatch(v)})
    # Mostly, so that a stray "n/a" is reported as such and does not turn scores into classes.
    if numbers.total() > 0.9 * values.total():
        is_quantity = before == "regress" or _is_quantity(numbers, label[0], before == "classify")
        return "regress" if is_quantity else "classify"
    if values and all(re.fullmatch(r"-?\d+(,\d+)?(\.\d+)?", value) for value in bare):
        with_commas = [value for value in bare if "," in value]
        measured = QUANTITY.search(label[0]) or bare != values or any("." in v for v in bare)
        if before == "regress" or (with_commas and measured):
            return "regress"
        if with_commas:
            raise InputError(
                f"The labels {listing(with_commas, 3)} may be decimals or lists. "
                "Say which with --task regress or --task multilabel."
            )
    return "multilabel" if _are_joined(list(values)) else "classify"


def _is_quantity(numbers: Counter[str], column: str, were_classes: bool) -> bool:
    distinct = {float(number) for number in numbers}
    named_so = bool(QUANTITY.search(column))
    if not all(value.is_integer() for value in distinct):
        return named_so or len(distinct) > _MOST_FRACTIONAL_CLASSES
    # Class numbers repeat; of measurements, many occur once.
    once = sum(rows == 1 for rows in numbers.values())
    measured = named_so or once > max(len(numbers) / 3, 10)
    return len(distinct) > _MOST_GRADES and measured and not were_classes


def _are_joined(values: list[str]) -> bool:
    """Whether cells list labels. "Food, drink" is one class if its parts occur nowhere else."""
    separator = separator_in(values)
    if separator is None:
        return False
    rows = [{part.strip().casefold() for part in separator.split(v)} - {""} for v in values]
    joined = [parts for parts in rows if len(parts) > 1]
    alone = {part for parts in rows if len(parts) == 1 for part in parts}
    uses = Counter(part for parts in rows for part in parts)
    recombined = [
        parts for parts in joined if parts <= alone or min(map(uses.__getitem__, parts)) > 1
    ]
    return len(recombined) >= max(len(joined) / 2, 1)
