"""What a user gets without a Transformer."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from headwise.data.examples import Examples

MOST_CHARACTERS = 5_000_000  # to learn from; more would take longer than it tells us
# Chinese and Japanese have no spaces, so each character is a word and the word pairs do the rest.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"


def majority(labels: Sequence[str]) -> str:
    return Counter(labels).most_common(1)[0][0]


def sample_for_tfidf(train: Examples, characters: int = MOST_CHARACTERS) -> Examples:
    order = np.random.default_rng(0).permutation(len(train))
    sizes = np.cumsum([len(train.texts[row]) for row in order])
    return train.take(order[: max(1, int(np.searchsorted(sizes, characters, side="right")))])


def tfidf_predictions(train: Examples, texts: Sequence[str]) -> list[str]:
    """A linear SVM on words, word pairs and the character n-grams inside words."""
    names, targets = np.unique(np.array(train.labels, dtype=object), return_inverse=True)
    if len(names) == 1:
        return [names[0]] * len(texts)
    phrases = CountVectorizer(token_pattern=_WORD, ngram_range=(1, 2), dtype=np.float32)
    counts = sparse.vstack([phrases.fit_transform(train.texts), phrases.transform(texts)]).tocsr()
    # Spelling out each distinct word once is several times faster than spelling out every text.
    vocabulary = phrases.get_feature_names_out()
    words = np.flatnonzero([" " not in phrase for phrase in vocabulary])
    spelling = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), dtype=np.float32)
    pieces = counts[:, words] @ spelling.fit_transform(vocabulary[words])
    size = len(train)
    blocks = [
        TfidfTransformer(sublinear_tf=True).fit(b[:size]).transform(b) for b in (counts, pieces)
    ]
    features = sparse.hstack(blocks, format="csr")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        svm = LinearSVC(C=0.5, tol=0.1, dual=True, random_state=0).fit(features[:size], targets)
    return list(names[svm.predict(features[size:])])
