"""Works out which column holds the text and which the label, or says that it cannot."""

import re
from collections.abc import Sequence

from headwise.data.table import Table, cell_text
from headwise.errors import InputError, listing

_TEXT_NAMES = {
    *("text", "sentence", "content", "review", "comment", "message", "body", "query", "tweet"),
    *("utterance", "document", "文本", "内容", "评论", "正文", "句子"),
}
_LABEL_NAMES = {
    *("label", "labels", "category", "class", "intent", "target", "sentiment", "topic"),
    *("标签", "类别", "分类", "意图", "情感"),
}
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|idx|index|uuid|guid)_*$)|[a-z]I[dD]$|编号|序号")
_RESULT_NAMES = {"prediction", "confidence", "abstain"}
_SENTENCE = re.compile(r"(\S+\s+){3}\S|[\u3040-\u9fff]{7}|[.!?。！？，]$")
_SAMPLE_ROWS = 2000


def _sample(table: Table, column: str) -> list[str]:
    cells = table.columns[column][:: max(1, len(table) // _SAMPLE_ROWS)]
    return [text for cell in cells if (text := cell_text(cell).strip())]


def _repeats(cells: list[str]) -> bool:
    return 1 < len(set(cells)) <= len(cells) / 2


def _is_prose(cells: list[str]) -> bool:
    """Mostly several words, or a script that is written without spaces."""
    wordy = sum(
        (" " in cell or not cell.isascii()) and sum(map(str.isalpha, cell[:200])) >= 3
        for cell in cells
    )
    return wordy > len(cells) / 2


def _the_only(table: Table, role: str, *tiers: list[str]) -> str:
    """The one column in the first tier that has any."""
    found = next((tier for tier in tiers if tier), [])
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which column of {table.source} holds the {role}. Its columns are "
            f"{listing(table.columns, 30)}. Name one with --{role}."
        )
    return found[0]


def holds_predictions(table: Table) -> bool:
    return table.columns.keys() >= _RESULT_NAMES


def _candidates(table: Table, taken: str | None) -> list[str]:
    names = [name for name in table.columns if name != taken and not _IDENTIFIER.search(name)]
    if holds_predictions(table):  # a model must not be scored against its own answers
        return [name for name in names if name.split(".")[0] not in {*_RESULT_NAMES, "scores"}]
    return names


def text_column(table: Table, named: Sequence[str] | None, label: str | None = None) -> str:
    if named:
        if len(named) > 1:
            raise InputError(f"A classifier reads one text column, not {listing(named)}.")
        return named[0]
    names = [name for name in _candidates(table, label) if name.lower() not in _LABEL_NAMES]
    samples = {name: _sample(table, name) for name in names}
    prose = [name for name in names if _is_prose(samples[name])]
    column = _the_only(
        table,
        "text",
        [name for name in names if name.lower() in _TEXT_NAMES],
        [name for name in prose if not _repeats(samples[name])],
        prose,
        names,
    )
    if table.names_from_first_line and _SENTENCE.search(column):
        raise InputError(
            f"{table.source} seems to have no header: its first line holds {listing([column])}. "
            "Add a first line that names the columns or, if that is the name, give it with --text."
        )
    return column


def label_column(table: Table, named: str | None, text: str) -> str:
    if named is not None:
        return named
    names = _candidates(table, text)
    return _the_only(
        table,
        "label",
        [name for name in names if name.lower() == "label"],
        [name for name in names if name.lower() in _LABEL_NAMES],
        [name for name in names if _repeats(_sample(table, name))],
        names,
    )
