"""Texts that are copies of each other but for small edits, in any script and in linear time.

MinHash proposes pairs and their words decide. A typo, or a word more or less, makes a twin; a
short text with another word in one place is a paraphrase.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray
from rapidfuzz.distance import OSA, Indel
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from headwise import console
from headwise.data.examples import Rows
from headwise.data.picture_twins import picture_twins
from headwise.data.pictures import are_pictures, pictures_in
from headwise.data.texts import UNSPACED

_WORD = regex.compile(rf"[\w--[_{UNSPACED}]]+|[{UNSPACED}\p{{So}}]", regex.VERSION1)
_BANDS, _HASHES_IN_A_BAND = 24, 3
_NEIGHBOURS = 2  # in a bucket, so that a template's thousands of rows cost no more than others
_LEAST_AGREEMENT = 0.3
_FEWEST_IN_A_TEMPLATE, _TEMPLATE_SHARE = 20, 0.03
_BYTES_AT_ONCE = 200_000
_MOST_COMPARED_CHARACTERS = 20_000


def words_of(text: str) -> list[str]:
    """Without case or punctuation. Each Chinese character, and each emoji, is a word."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def plain_form(text: str) -> str:
    return " ".join(words_of(text)) or text.strip()


def _signatures(forms: list[str]) -> NDArray[np.uint32]:
    """The least hash of each text's runs of four bytes: four Latin letters, or two others."""
    rng = np.random.default_rng(0)
    factors = rng.integers(2**32, size=(_BANDS * _HASHES_IN_A_BAND, 2), dtype=np.uint32) | 1
    encoded = [f"  {form}  ".encode() for form in forms]
    ends = np.cumsum([len(text) for text in encoded])
    cuts = np.flatnonzero(np.diff(ends // _BYTES_AT_ONCE)) + 1
    parts = []
    for rows in np.split(np.arange(len(forms)), cuts):
        data = b"".join(encoded[rows[0] : rows[-1] + 1])
        grams = np.ndarray(len(data) - 3, "<u4", data, strides=(1,)) * np.uint32(0x9E3779B1)
        grams ^= grams >> 15
        starts = np.append(0, np.cumsum([len(encoded[row]) for row in rows[:-1]])).astype(int)
        for back in (1, 2, 3):  # these would span two texts
            grams[starts[1:] - back] = grams[starts[1:] - 4]
        parts.append([np.minimum.reduceat(grams * a + b, starts) for a, b in factors])
    return np.ascontiguousarray(np.concatenate(parts, axis=1).T)


def _candidates(forms: list[str]) -> Rows:
    signatures, found = _signatures(forms), []
    bands = signatures.reshape(len(forms), _BANDS, -1).astype(np.uint64)
    keys = (bands * np.uint64(0x9E3779B97F4A7C15) ** np.arange(_HASHES_IN_A_BAND, dtype="u8")).sum(
        2
    )
    for band in range(_BANDS):
        order = np.lexsort([signatures[:, 3 * band - n] for n in (1, 2, 3)] + [keys[:, band]])
        for step in range(1, _NEIGHBOURS + 1):
            a, b = order[:-step], order[step:]
            a, b = (side[keys[a, band] == keys[b, band]] for side in (a, b))
            close = (signatures[a] == signatures[b]).mean(axis=1) >= _LEAST_AGREEMENT
            found.append((np.minimum(a, b) * len(forms) + np.maximum(a, b))[close])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), len(forms)), axis=1)


def likeness(a: str, b: str) -> float:
    """Of two plain forms: 1 if they are equal, and 0 if they are not twins."""
    most = _MOST_COMPARED_CHARACTERS
    similarity = Indel.normalized_similarity(a[:most], b[:most], score_cutoff=0.75)
    if not similarity or a.replace(" ", "") == b.replace(" ", ""):
        return float(bool(similarity))
    first, second = Counter(a.split()), Counter(b.split())
    only_a, only_b = list((first - second).elements()), list((second - first).elements())
    words, typos = min(first.total(), second.total()), 0
    for word in only_a[:] if len(only_a) * len(only_b) < 2500 else ():
        slips = 1 + (len(word) > 7)
        if like := next((w for w in only_b if OSA.distance(word, w) <= slips), None):
            only_a.remove(word)
            only_b.remove(like)
            typos += 1
    fewer, more = sorted((len(only_a), len(only_b)))
    few_typos = typos <= max((min(len(a), len(b)) - words + 1) // 8, 0)
    few_words = more <= (words + 3) // 7 if not fewer else fewer + more <= words / 7
    return min(similarity, 0.999) if few_typos and few_words else 0.0


def twin_pairs(texts: Sequence[str]) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """Each text's form, and the pairs of forms that are twins, with their likeness. Texts of one
    form differ only in case, spacing and punctuation. None of it depends on their order."""
    if are_pictures(texts):
        return picture_twins(pictures_in(texts))
    plain = [plain_form(text) for text in texts]
    forms = sorted({*plain})
    ids = {form: n for n, form in enumerate(forms)}
    pairs = _candidates(forms)
    scores = np.array([likeness(forms[a], forms[b]) for a, b in pairs.tolist()])
    return np.array([ids[form] for form in plain]), pairs[scores > 0], scores[scores > 0]


def _components(pairs: Rows, size: int) -> Rows:
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def _templates(family: Rows, form: Rows, strata: Rows) -> NDArray[np.bool_]:
    """For each form, whether its family is so much of the data, or of a class, that holding it
    out would leave nothing like it to learn from."""
    forms = np.bincount(family)
    cells, rows = np.unique(np.stack([family[form], strata]), axis=1, return_counts=True)
    most_of_class = np.zeros(len(forms), np.bool_)
    most_of_class[cells[0][rows > np.bincount(strata)[cells[1]] / 2]] = True
    large = forms > max(_FEWEST_IN_A_TEMPLATE, _TEMPLATE_SHARE * len(family))
    return np.asarray((large | (most_of_class & (forms > 2)))[family])


def families(texts: Sequence[str], strata: Rows | None = None, groups: Rows | None = None) -> Rows:
    """A number that twins share, and so do the rows of one of `groups`. Given the `strata` that a
    split balances, the fillings of a template are not counted as twins."""
    form, pairs, _ = twin_pairs(texts)
    size = int(form.max()) + 1
    if strata is not None:
        templated = _templates(_components(pairs, size), form, strata)
        pairs = pairs[~templated[pairs[:, 0]]]
        if (share := templated[form].mean()) >= _TEMPLATE_SHARE:
            console.warn(
                f"{share:.0%} of the rows fill in a few templates, which fall on both sides of a "
                "split. A score on them holds only for more texts from the same templates."
            )
    if groups is not None:
        pairs = np.concatenate([pairs, np.stack([form, size + groups], axis=1)])
        size += int(groups.max()) + 1
    return _components(pairs, size)[form]
