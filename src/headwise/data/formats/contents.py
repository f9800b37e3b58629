"""What cells and columns look like: the evidence for finding a header and mending a row."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import median

from headwise.data.pictures import is_image_name

_USUAL_NAMES = frozenset(
    {
        *("text", "texts", "sentence", "content", "review", "comment", "message", "body", "query"),
        *("tweet", "utterance", "document", "title", "description", "question", "answer", "input"),
        *("feedback", "premise", "hypothesis", "label", "labels", "category", "class", "intent"),
        *("target", "sentiment", "topic", "tag", "tags", "score", "rating", "id", "index", "date"),
        *("prediction", "column", "文本", "内容", "评论", "评价", "正文", "句子", "标题", "问题"),
        *("描述", "反馈", "标签", "类别", "分类", "意图", "情感", "评分", "编号", "序号", "日期"),
        *(
            "sms",
            "email",
            "headline",
            "summary",
            "abstract",
            "subject",
            "テキスト",
            "本文",
            "ラベル",
        ),
    }
)
_NUMBER = re.compile(r"[-+$€£¥]?\.?\d[\d\s.,:/%TZeE+-]*")  # dates and times too
_SENTENCE = re.compile(r"\s\S+\s+\S+\s+\S|[\u3040-\u9fff]{8}|[!?。！？，]|\w{4} ?\.$|.{65}")
_WORDS = re.compile(r"\S\s+\S|[\u3040-\u9fff]{2}")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_sentence(cell: str) -> bool:
    return bool(_SENTENCE.search(cell[:80]))


def is_usual_name(cell: str) -> bool:
    return cell.casefold() in _USUAL_NAMES


def holds_usual_name(cell: str) -> bool:
    """Such as `review_text`, `sentence1` or `评论内容`."""
    if len(cell) > 40 or cell.count(" ") > 1 or is_sentence(cell):
        return False
    if " " in cell:  # `Customer comment`, but not `nice comment`
        return cell[0].isupper() and is_usual_name(cell.partition(" ")[2])
    parts = re.split(r"[\d_.-]+", cell) if cell.isascii() else [cell, cell[-2:]]
    return any(map(is_usual_name, parts))


class Column:
    """The cells of one column in a file's first rows, without outer spaces."""

    def __init__(self, cells: Iterable[str]) -> None:
        self.values = Counter(cells)
        self.blanks = self.values.pop("", 0)
        self.filled = self.values.total()
        self._some = list(self.values)[:: len(self.values) // 50 + 1]

    @cached_property
    def is_numeric(self) -> bool:
        numbers = sum(self.values[cell] for cell in self._some if is_number(cell))
        return numbers > 0.7 * sum(self.values[cell] for cell in self._some)

    @cached_property
    def is_of_images(self) -> bool:
        return self._share(map(is_image_name, self._some)) > 0.7

    @cached_property
    def repeats(self) -> bool:
        return 0 < len(self.values) <= self.filled / 2

    @cached_property
    def is_prose(self) -> bool:
        if self.is_numeric or self._share(is_sentence(cell) for cell in self._some) > 1 / 3:
            return not self.is_numeric
        wordy = self._share(bool(_WORDS.search(cell)) for cell in self._some) > 1 / 2
        return wordy and not self.repeats and self.usual_length > 3

    @cached_property
    def usual_length(self) -> float:
        return median(map(len, self._some or [""]))

    def knows(self, cell: str) -> bool:
        """Whether `cell` is one of the labels or codes that this column holds."""
        return not self.is_prose and cell.strip() in self.values

    def could_hold(self, cell: str) -> bool:
        if self.is_prose or self.knows(cell) or not cell.strip():
            return True
        if self.is_numeric:
            return is_number(cell.strip())
        return not is_sentence(cell) and not cell.startswith(" ")

    def _share(self, flags: Iterable[bool]) -> float:
        return sum(flags) / max(len(self._some), 1)


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[Column]:
    return [Column(row[n] if n < len(row) else "" for row in rows) for n in range(width)]


def commonest(widths: Iterable[int]) -> int:
    """The smaller in a tie, since rows spill more often than they fall short."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], -width), default=0)
