"""The user's files as labelled rows, with the columns and the task worked out and stated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from headwise import console
from headwise.data.columns import image_column, is_of_images, label_columns, text_columns
from headwise.data.examples import Examples, fingerprint, holds_words, labelled
from headwise.data.labels import spelling_key
from headwise.data.reading import Options, is_of_a_language, paths_in, read_tables
from headwise.data.spans import bio_tags
from headwise.data.table import Table
from headwise.data.tasks import task_of
from headwise.data.texts import units
from headwise.data.times import read_times
from headwise.errors import InputError, listing
from headwise.runtime.folder import Card, Columns
from headwise.spec.settings import Settings, TaskName

MOST_CLASSES = 5000
MOST_ENTITY_TYPES = 500
_NOUNS = {"classify": "class", "multilabel": "label", "tag": "entity type"}


@dataclass(frozen=True)
class Files:
    task: TaskName
    columns: Columns
    labels: list[str]  # with those of the model that training continues first
    data: Examples
    validation: Examples | None
    test: Examples | None
    fingerprint: str
    tables: list[Table]  # of `data`


def continues(earlier: Card | None, task: TaskName, columns: Columns) -> bool:
    """Whether a headwise base does the same job, so that its head and labels carry over."""
    if earlier is None or earlier.columns is None:
        return False
    return earlier.task == task and len(earlier.columns.text) == len(columns.text)


def read_files(sources: tuple[Any, Any, Any], settings: Settings, earlier: Card | None) -> Files:
    """`sources` are the data, and the validation and test data or None."""
    names = (*(settings.text or ()), *(settings.label or ()))
    options = Options(settings.encoding, settings.sheet, settings.header, names)
    if any(map(is_of_a_language, paths_in(sources[0]))):
        raise InputError("Lines of text have no labels. For aligned files, add --task translate.")
    tables = read_tables(sources[0], options)
    images = is_of_images(tables[0], settings.text)
    text, label = _columns(tables[0], settings, earlier, images)
    word_lists = not images and holds_words(tables[0], text[0])
    task = settings.task or task_of(tables, label, word_lists, earlier.task if earlier else None)
    columns = Columns.of(text, label)
    known = earlier.labels if earlier and continues(earlier, task, columns) else []

    def columns_in(table: Table) -> tuple[list[str], list[str]]:
        """The names of a file with a header mean nothing in one without, nor the other way."""
        alike = table.named == tables[0].named
        alike = alike and not (images and text[0] not in table.columns)  # a folder beside a table
        return (text, label) if alike else _columns(table, Settings(), None, images)

    def examples(found: list[Table]) -> Examples:
        first, *others = (
            labelled([table], *columns_in(table), task, known, images) for table in found
        )
        return sum(others, first)

    data = _with_group_and_time(examples(tables), tables, settings)
    others = [None if s is None else examples(read_tables(s, options)) for s in sources[1:]]
    identity = fingerprint([data, *others])
    rarest_first = [name for name, _ in reversed(data.name_counts.most_common())]
    data = data.spelled_as([*known, *_one_spelling_each(rarest_first, known)])
    new = data.name_counts.keys() - {*known}
    labels = known + sorted(new, key=int if data.label_type == "integer" else str)
    _check_labels(data, task, labels, listing(label))
    what = console.plural(len(data.name_counts), _NOUNS[task]) if task in _NOUNS else "numbers"
    console.say(
        f"Read {console.plural(data.rows_read, 'row')}: {'images' if images else 'text'} "
        f"from {listing(text)}, "
        f"and {what} from {listing(label)}. The task is {task}."
    )
    if task == "tag":
        _warn_of_lost_spans(data)
    validation, test = (side and side.spelled_as(labels) for side in others)
    return Files(task, columns, labels, data, validation, test, identity, tables)


def _columns(
    table: Table, settings: Settings, earlier: Card | None, images: bool
) -> tuple[list[str], list[str]]:
    text, label = settings.text, settings.label
    if earlier and earlier.columns and table.named:
        own = earlier.columns
        text = text or (own.text if table.columns.keys() >= {*own.text} else None)
        if not label and isinstance(own.label, str) and own.label in table.columns:
            label = [own.label]  # several are worked out afresh, since there may be more now
    label = label and label_columns(table, label, ())
    reserved = [name for name in (settings.group, settings.time) if name]
    if images and len(table.columns) == 1:
        raise InputError(
            f"{table.source} has images and no labels. Put each class in a folder of its own, or "
            "give a table of paths and labels."
        )
    taken = [*(label or ()), *reserved]
    text = image_column(table, text) if images else text_columns(table, text, taken)
    return text, label or label_columns(table, None, [*text, *reserved])


def _with_group_and_time(data: Examples, tables: list[Table], settings: Settings) -> Examples:
    rows = data.numbers - 1
    if settings.group is not None:
        cells = [cell.strip() for table in tables for cell in table.texts(settings.group)]
        names = [cells[row] or f"\0{hash_}" for row, hash_ in zip(rows, data.hashes, strict=True)]
        ids = {name: n for n, name in enumerate(sorted({*names}))}  # a blank is in no group
        data = data.with_extras(group=np.array([ids[name] for name in names]))
    if settings.time is not None:
        starts = np.cumsum([0, *map(len, tables)])
        times = [
            read_times(table, settings.time, rows[(start <= rows) & (rows < end)] - start)
            for table, start, end in zip(tables, starts, starts[1:], strict=False)
        ]
        data = data.with_extras(time=np.concatenate(times))
    return data


def _one_spelling_each(rarest_first: list[str], known: list[str]) -> list[str]:
    taken = {*map(spelling_key, known)}
    commonest = {spelling_key(name): name for name in rarest_first}
    return [name for key, name in commonest.items() if key not in taken]


def _check_labels(data: Examples, task: TaskName, names: list[str], column: str) -> None:
    if task == "regress" and len({*data.labels}) == 1:
        raise InputError(f"Every row has the number {data.labels[0]:g} in {column}.")
    if task == "classify" and len(names) == 1:
        raise InputError(
            f"Every row has the label {names[0]!r} in the column {column}; "
            "a classifier needs at least two classes."
        )
    if task != "regress" and not data.name_counts:
        raise InputError(f"No row has any {_NOUNS[task]} in {column}.")
    most = MOST_ENTITY_TYPES if task == "tag" else MOST_CLASSES
    found, mentions = len(data.name_counts), data.name_counts.total()
    if len(names) > most or (mentions > 20 and found > 0.9 * mentions):
        raise InputError(
            f"The column {column} has {found:,} different values in {len(data):,} "
            f"rows. Classes must repeat, and there may be {most:,} at most. If another "
            "column holds the labels, name it with --label; if they are texts to write, add "
            "--task translate."
        )
    if lonely := [name for name, rows in sorted(data.name_counts.items()) if rows == 1]:
        console.warn(f"Labels with a single row are kept, but hard to learn: {listing(lonely)}.")


def _warn_of_lost_spans(data: Examples) -> None:
    nested, inside_words, one_short = [], [], 0
    for number, text, spans in zip(data.numbers.tolist(), data.texts, data.labels, strict=True):
        if spans:
            bounds = units(text)
            if sum(tag[0] == "B" for tag in bio_tags(spans, bounds)) < len(spans):
                nested.append(number)
            starts, ends = (set(side) for side in bounds.T.tolist())
            if any(span.start not in starts or span.end not in ends for span in spans):
                inside_words.append(number)
                one_short += sum(span.end not in ends and span.end + 1 in ends for span in spans)
    if one_short > data.name_counts.total() / 2:
        raise InputError(
            f"Most spans end one character before their word does (data rows "
            f"{listing(inside_words, 5)}). A span's end is the first character after it: add 1."
        )
    for rows, fault in (
        (nested, "spans that overlap, of which the longest is learned"),
        (inside_words, "a span that starts or ends inside a word, and is learned as whole words"),
    ):
        if rows:
            count = console.plural(len(rows), "row")
            console.warn(f"{count} with {fault} (data rows {listing(rows, 5)}).")
