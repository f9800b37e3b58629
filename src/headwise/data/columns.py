"""Works out which columns hold the text and which the labels, or says that it cannot."""

import re
from collections.abc import Sequence

from headwise.data.examples import holds_words
from headwise.data.labels import FLAGS, as_list
from headwise.data.picture_columns import holds_pictures, names_pictures, read_pictures
from headwise.data.pictures import are_pictures
from headwise.data.table import Table, cell_text
from headwise.data.tasks import QUANTITY
from headwise.errors import InputError, listing

_TEXT_NAMES = {
    *("text", "sentence", "content", "review", "comment", "message", "body", "query", "tweet"),
    *("utterance", "document", "comment_text", "文本", "内容", "评论", "正文", "句子"),
}
_WORD_NAMES = {"tokens", "words"}
_LABEL_NAMES = {
    *("label", "labels", "category", "categories", "class", "intent", "target", "sentiment"),
    *("topic", "topics", "tags", "ner_tags", "spans", "entities"),
    *("标签", "类别", "分类", "意图", "情感", "实体"),
}
_PAIRS = [("premise", "hypothesis"), ("text", "text_pair"), ("query", "passage")]
_SOURCES_AND_TARGETS = [
    *(("source", "target"), ("src", "tgt"), ("input", "output"), ("原文", "译文")),
    *((text, "summary") for text in ("text", "article", "document")),
]
_FIRST_OF_PAIR = re.compile(r"(?i)((?:text|sentence|sent|question|query|s|q|句子|文本)[_ ]?)([1a])")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|uuid|guid|no\.)_*$)|[a-z]I[dD]$|编号|序号|单号|^Unnamed: 0$|^#$"
)
SHEET_COLUMNS = ("suggested_label", "error_chance", "audit_remark", "data_row")
_RESULT_NAMES = {"prediction", "confidence", "abstain"}
_SAMPLE_ROWS = 2000


def _sample(table: Table, column: str) -> list[str]:
    return [text for c in table.sample(column, _SAMPLE_ROWS) if (text := cell_text(c).strip())]


def _repeats(cells: list[str]) -> bool:
    return 1 < len(set(cells)) <= len(cells) / 2


def _is_prose(cells: list[str]) -> bool:
    """Mostly several words, or a script that is written without spaces."""
    wordy = sum(
        (" " in cell or not cell.isascii())
        and sum(map(str.isalpha, cell[:200])) >= 3
        and as_list(cell) is None
        for cell in cells
    )
    return wordy > len(cells) / 2


def _are_ids(cells: list[str]) -> bool:
    """All different, and either codes with digits or whole numbers that count or are long."""
    if len(cells) < 3 or len(set(cells)) < len(cells):
        return False
    if all(cell.isascii() and cell.isdigit() and len(cell) < 40 for cell in cells):
        numbers = [int(cell) for cell in cells]
        counts = numbers == sorted(numbers) or max(numbers) - min(numbers) < 2 * len(numbers)
        return counts or len({*map(len, cells)}) == 1
    code = re.compile(r"(?![+-]?[\d.,]+(e-?\d+)?$)(?=.*\d)[\w/:.#-]+( [\d:.]+)?", re.ASCII)
    return sum(bool(code.fullmatch(cell[:200])) for cell in cells) > 0.9 * len(cells)


def _first_tier(table: Table, role: str, count: int, *tiers: list[str]) -> list[str]:
    """The columns in the first tier that has any, if they are as many as wanted."""
    found = next((tier for tier in tiers if tier), [])
    if len(found) != count:
        wanted = "column of {} holds" if count == 1 else f"{count} columns of {{}} hold"
        raise InputError(
            f"Cannot tell which {wanted.format(table.source)} the {role}. Its columns are "
            f"{listing(table.columns, 30)}. Name {'one' if count == 1 else 'each'} with --{role}."
        )
    return found


def holds_predictions(table: Table) -> bool:
    return table.columns.keys() >= _RESULT_NAMES


def _candidates(table: Table, taken: Sequence[str]) -> dict[str, list[str]]:
    """A sample of each column that may be chosen."""
    names = [name for name in table.columns if name not in taken and not _IDENTIFIER.search(name)]
    names = [name for name in names if name not in SHEET_COLUMNS]
    if holds_predictions(table):  # a model must not be scored against its own answers
        ours = {*_RESULT_NAMES, "scores", "low", "high", "tags", "novelty", "abstain_reason"}
        names = [name for name in names if name.split(".")[0] not in ours]
    samples = {name: _sample(table, name) for name in names}
    usual = _TEXT_NAMES | _LABEL_NAMES
    return {n: cells for n, cells in samples.items() if n.lower() in usual or not _are_ids(cells)}


def may_hold_labels(table: Table, text: Sequence[str]) -> bool:
    return any(_candidates(table, text).values())


def _known_pair(names: Sequence[str]) -> list[str]:
    lowered = {name.lower(): name for name in names}
    numbered = [
        (name, found[1] + {"1": "2", "a": "b"}[found[2]])
        for name in lowered
        if (found := _FIRST_OF_PAIR.fullmatch(name))
    ]
    pairs = [pair for pair in (*_PAIRS, *numbered) if lowered.keys() >= {*pair}]
    return [lowered[name] for name in pairs[0]] if len(pairs) == 1 else []


def image_column(table: Table, named: Sequence[str] | None) -> list[str]:
    """For a model of images."""
    if named or len(table.columns) == 1:
        return list(named or table.columns)
    found = [name for name in table.columns if holds_pictures(table, name)]
    found = found or [name for name in table.columns if names_pictures(table, name)]
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which column of {table.source} holds the images. Its columns are "
            f"{listing(table.columns, 30)}. Name one with --text."
        )
    return found


def is_of_images(table: Table, named: Sequence[str] | None) -> bool:
    """Beside a column of text, paths count only if their files are there and it has no usual
    name: exports of posts and tickets list attachments."""
    found = [name for name in named or table.columns if holds_pictures(table, name)]
    if named:
        return len(found) == len(named) or (len(named) == 1 and names_pictures(table, named[0]))
    if any(name.lower() in _TEXT_NAMES for name in table.columns if name not in found):
        return False
    others = _candidates(table, found)
    if not any(_is_prose(cells) and not _repeats(cells) for cells in others.values()):
        return bool(found) or any(names_pictures(table, name) for name in table.columns)
    if not found:
        return False
    some = Table(table.source, {"image": table.sample(found[0], 5)})
    return any(picture.look.digest for picture in read_pictures(some, "image"))


def text_columns(
    table: Table, named: Sequence[str] | None, label: Sequence[str] = (), count: int | None = None
) -> list[str]:
    """`count` is how many a model reads. Otherwise it is one, or a pair with usual names: other
    columns of prose may have been written after the label, as an agent's reply is."""
    if any(are_pictures(table.sample(name, 1)) for name in table.columns):
        raise InputError(f"{table.source} holds images, and this needs text.")
    if named:
        if count not in (None, len(named)):
            raise InputError(
                f"This model reads {count} text column{'s' * (count != 1)}, "
                f"and --text names {len(named)}."
            )
        return list(named)
    if len(table.columns) == 1 and count in (None, 1) and not label:
        return list(table.columns)
    samples = _candidates(table, label)
    names = [name for name in samples if name.lower() not in _LABEL_NAMES]
    if count in (None, 2) and (pair := _known_pair(names)):
        return pair
    prose = [name for name in names if _is_prose(samples[name])]
    if count not in (None, 1):  # only their order could tell which is which
        return _first_tier(table, "text", count, [] if table.named else prose)
    has_tags = any(name.lower().endswith("tags") for name in table.columns)
    words = [name for name in names if name.lower() in _WORD_NAMES and holds_words(table, name)]
    return _first_tier(
        table,
        "text",
        1,
        words if has_tags else [],
        [name for name in names if name.lower() in _TEXT_NAMES],
        [name for name in prose if not _repeats(samples[name])],
        prose,
        words,
        names,
    )


def source_and_target(
    table: Table, text: Sequence[str] | None, label: Sequence[str] | None
) -> tuple[str, str]:
    """Those not named have usual names, or else are the only two, with the source first."""
    taken = [*(text or ()), *(label or ())]
    others, lowered = list(_candidates(table, taken)), {n.lower(): n for n in table.columns}
    for source, target in _SOURCES_AND_TARGETS:
        if not taken and lowered.keys() >= {source, target}:
            return lowered[source], lowered[target]
    if len(taken) + len(others) != 2 and len(taken) != 2:
        raise InputError(
            f"Cannot tell the source and the target in {table.source}. Its columns are "
            f"{listing(table.columns, 30)}. Name them with --text and --label, or give two "
            "aligned text files."
        )
    return (text or others)[0], (label or others)[-1]


def matching_columns(table: Table, named: Sequence[str] | None) -> list[str]:
    """One column of sentences, or two whose cells belong together. Images come first."""
    if len(named or ()) > 2:
        raise InputError("Name one column with --text, or two whose cells belong together.")
    images = [name for name in named or table.columns if holds_pictures(table, name)]
    if images and (named or is_of_images(table, None) or len(table.columns) == 2):
        others = [name for name in named or table.columns if name not in images]
        samples = _candidates(table, images)
        prose = [name for name in samples if _is_prose(samples[name])]
        tiers = (others if named else [], prose, list(samples))
        return [images[0], *_first_tier(table, "text", 1, *tiers)]
    if named:
        return list(named)
    lowered, samples = {name.lower(): name for name in table.columns}, _candidates(table, ())
    for usual in (*_SOURCES_AND_TARGETS, ("anchor", "positive"), ("question", "answer")):
        if lowered.keys() >= {*usual} and not _repeats(samples.get(lowered[usual[1]], [])):
            return [lowered[name] for name in usual]
    prose = [name for name, cells in samples.items() if _is_prose(cells) and not _repeats(cells)]
    alone = len(samples) == 2 or _TEXT_NAMES.isdisjoint(lowered)
    return prose if len(prose) == 2 and alone else text_columns(table, None)


def group_cells(tables: Sequence[Table], by: str) -> list[str]:
    """Each row's value in a column. Unless one has that name, "file" gives its source."""
    if by == "file" and by not in tables[0].columns:
        return [table.source for table in tables for _ in range(len(table))]
    return [cell.strip() for table in tables for cell in table.texts(by)]


def label_columns(table: Table, named: Sequence[str] | None, text: Sequence[str]) -> list[str]:
    if named:
        listed = len(named) == 1 and named[0] not in table.columns
        return [name.strip() for name in named[0].split(",")] if listed else list(named)
    samples = _candidates(table, text)
    usual = [name for name in samples if name.lower() in _LABEL_NAMES]
    flags = [n for n, cells in samples.items() if all(c.lower() in FLAGS for c in cells) and cells]
    repeating = [name for name, cells in samples.items() if _repeats(cells)]
    # Flags beside a column of classes are more likely facts about the row than its labels.
    if len(flags) > 1 and {*usual, *repeating} <= {*flags}:
        return flags
    quantities = [name for name in samples if QUANTITY.search(name)]
    return _first_tier(
        table,
        "label",
        1,
        [name for name in samples if name.lower() == "label"],
        usual,
        list(dict.fromkeys(repeating + quantities)),
        list(samples),
    )
