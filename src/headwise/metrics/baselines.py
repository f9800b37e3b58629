"""What a user gets without a Transformer. scikit-learn takes a second to import, so it waits."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from headwise.data.examples import Examples
from headwise.data.pictures import are_pictures, sizes_of, thumbnails
from headwise.data.spans import Span
from headwise.data.texts import Pair, units

MOST_CHARACTERS = 5_000_000  # to learn from; more would take longer than it tells us
# Chinese and Japanese have no spaces, so each character is a word and the word pairs do the rest.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"
_MOST_UNITS_IN_A_NAME = 10


def sample_of(train: Examples, characters: int = MOST_CHARACTERS) -> Examples:
    order = np.random.default_rng(0).permutation(len(train))
    sizes = sizes_of(train.texts)[order].cumsum()
    return train.take(order[: max(1, int(np.searchsorted(sizes, characters, side="right")))])


def _tfidf(learned: Sequence[str], others: Sequence[str]) -> Any:
    """Words, word pairs and the character n-grams inside words, for both lists in turn."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    phrases = CountVectorizer(token_pattern=_WORD, ngram_range=(1, 2), dtype=np.float32)
    counts = sparse.vstack([phrases.fit_transform(learned), phrases.transform(others)]).tocsr()
    # Spelling out each distinct word once is several times faster than spelling out every text.
    vocabulary = phrases.get_feature_names_out()
    words = np.flatnonzero([" " not in phrase for phrase in vocabulary])
    spelling = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), dtype=np.float32)
    pieces = counts[:, words] @ spelling.fit_transform(vocabulary[words])
    blocks = [
        TfidfTransformer(sublinear_tf=True).fit(block[: len(learned)]).transform(block)
        for block in (counts, pieces)
    ]
    return sparse.hstack(blocks, format="csr")


def learner_name(train: Examples) -> str:
    return "pixels" if are_pictures(train.texts) else "tfidf"


def _features(train: Examples, texts: Sequence[str]) -> tuple[Any, Any]:
    if are_pictures(train.texts):
        small = thumbnails([*train.texts, *texts])
        coarse = small.reshape(len(small), 8, 4, 8, 4, 3).mean(axis=(2, 4)).reshape(len(small), -1)
        coarse -= coarse[: len(train)].mean(axis=0)
        coarse /= np.linalg.norm(coarse, axis=1, keepdims=True).clip(1e-9)
        return coarse[: len(train)], coarse[len(train) :]

    def halves(rows: Sequence[str]) -> list[str]:
        return [h for t in rows for h in ((t.first, t.second) if isinstance(t, Pair) else (t,))]

    features = _tfidf(halves(train.texts), halves(texts))
    if isinstance(train.texts[0], Pair):
        a, b = features[::2], features[1::2]
        shared = a.multiply(b)
        features = sparse.hstack([a - b, abs(a - b), shared, shared.sum(axis=1)], format="csr")
    return features[: len(train)], features[len(train) :]


@contextmanager
def _svm(**options: Any) -> Iterator[Any]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield LinearSVC(tol=0.1, dual=True, random_state=0, **options)


def linear_classes(train: Examples, texts: Sequence[str]) -> list[str]:
    names, targets = np.unique(np.array(train.labels, dtype=object), return_inverse=True)
    if len(names) == 1:
        return [names[0]] * len(texts)
    learned, asked = _features(train, texts)
    with _svm(C=0.5) as svm:
        return list(names[svm.fit(learned, targets).predict(asked)])


def linear_labels(train: Examples, texts: Sequence[str]) -> list[tuple[str, ...]]:
    learned, asked = _features(train, texts)
    answers: list[tuple[str, ...]] = [()] * len(texts)
    for name in sorted(train.name_counts):
        has = np.array([name in label for label in train.labels])
        # Half way to balanced, which is about where F1 peaks.
        with _svm(C=0.1, class_weight={False: 1, True: has.mean() ** -0.5}) as svm:
            given = np.ones(len(texts)) if has.all() else svm.fit(learned, has).predict(asked)
        for row in np.flatnonzero(given):
            answers[row] += (name,)
    return answers


def linear_numbers(train: Examples, texts: Sequence[str]) -> list[float]:
    from sklearn.linear_model import Ridge

    learned, asked = _features(train, texts)
    ridge = Ridge(alpha=3.0, tol=1e-2).fit(learned.astype(np.float64), train.labels)
    return list(ridge.predict(asked).tolist())


def looked_up_spans(train: Examples, texts: Sequence[str]) -> list[tuple[Span, ...]]:
    """Marks the names that were entities in training at least half of the times that they occur."""
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, spans in zip(train.texts, train.labels, strict=True):
        for start, end, label in spans:
            labels[text[start:end]][label] += 1

    def matches(text: str) -> Iterator[tuple[int, int]]:
        bounds, done = units(text).tolist(), 0
        for n, (start, _) in enumerate(bounds):
            ends = (
                [end for _, end in bounds[n : n + _MOST_UNITS_IN_A_NAME]] if start >= done else []
            )
            if end := max((end for end in ends if text[start:end] in labels), default=0):
                done = end
                yield start, end

    seen = Counter(text[start:end] for text in train.texts for start, end in matches(text))
    labels = defaultdict(Counter, {n: c for n, c in labels.items() if 2 * c.total() >= seen[n]})
    return [
        tuple(Span(a, b, labels[text[a:b]].most_common(1)[0][0]) for a, b in matches(text))
        for text in texts
    ]
