"""The words that set each topic apart, and how well they go together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from headwise.data.examples import Rows
from headwise.data.words import words_in

KEYWORDS = 10
_NOT_LANGUAGE = regex.compile(r"https?://\S+|@\w+", regex.ASCII)
_WORDY = regex.compile(r"\p{L}.|\d\p{L}")
_CHINESE_FILLERS = (
    "一个 一下 一些 一样 一点 不过 不是 也是 什么 他们 以后 以及 但是 你们 其他 可以 可能 "
    "因为 如果 就是 已经 应该 怎么 我们 所以 时候 没有 然后 的话 真是 真的 而且 自己 虽然 还是 "
    "还有 这个 这么 这样 这次 那个 那么 都是 非常"
)
_FILLERS = ENGLISH_STOP_WORDS | {*_CHINESE_FILLERS.split()}


def _candidates(text: str) -> list[str]:
    """Other languages need no list of fillers: a word that is everywhere sets no topic apart."""
    words = words_in(_NOT_LANGUAGE.sub(" ", text).lower().replace("’", "'"))
    bare = (
        word.removesuffix("'s")
        for word in words
        if not word.endswith(("n't", "'m", "'ve", "'re", "'ll", "'d"))
    )
    return [word for word in bare if word not in _FILLERS and _WORDY.search(word)]


def _npmi(both: Any, first: Any, second: Any) -> Any:
    """From shares of the documents: 1 for things that only occur together, -1 for never."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.log(both / (first * second)) / -np.log(both)
    return np.where(both <= 0, -1.0, np.where(both >= 1, 1.0, values))


class Words:
    """Which words occur in which documents."""

    def __init__(self, texts: Sequence[str]) -> None:
        counter = CountVectorizer(analyzer=_candidates, binary=True, dtype=np.float32)
        # One more document, since a vocabulary may not be empty.
        self._marks = csr_array(counter.fit_transform([*texts, "placeholder"]))[:-1].tocsc()
        self._names, self._ids = counter.get_feature_names_out(), counter.vocabulary_
        self._shares = self._marks.sum(axis=0) / len(texts)

    def keywords(self, groups: Rows, count: int) -> list[list[str]]:
        """For each of `count` topics. A document of none has the group -1."""
        rows, kept = len(groups), np.flatnonzero(groups >= 0)
        members = csr_array((np.ones(len(kept)), (groups[kept], kept)), (count, rows))
        counts, found = (members @ self._marks).tocsr(), []
        for topic, size in enumerate(members.sum(axis=1)):
            own = slice(*counts.indptr[topic : topic + 2])
            ids, here = counts.indices[own], counts.data[own]
            scores = _npmi(here / rows, size / rows, self._shares[ids]) * here / (here + 3)
            stems: dict[str, str] = {}
            for n in np.lexsort((ids, -scores))[: 3 * KEYWORDS]:
                if scores[n] > 0:  # "film" and "films" would waste a place
                    stems.setdefault(self._names[ids[n]].removesuffix("s"), self._names[ids[n]])
            found.append([*stems.values()][:KEYWORDS])
        return found

    def coherence(self, keywords: Sequence[str]) -> float | None:
        """The mean NPMI of their pairs, by the documents that they share."""
        if len(ids := [self._ids[word] for word in keywords]) < 2:
            return None
        marks, shares = self._marks[:, ids], self._shares[ids]
        both = (marks.T @ marks).toarray() / marks.shape[0]
        return float(_npmi(both, shares[:, None], shares)[np.triu_indices(len(ids), 1)].mean())


def diversity(keywords: Sequence[Sequence[str]]) -> float:
    """The share of the keywords that are distinct."""
    every = [word for words in keywords for word in words]
    return len({*every}) / max(len(every), 1)
