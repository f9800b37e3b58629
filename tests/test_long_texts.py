import random

import numpy as np
import pytest
from helpers import FILLER, TOPICS, make_rows
from hypothesis import given
from hypothesis import strategies as st

import headwise
from headwise.data.windows import pair_slices, slices

AUDITS = False


def documents(count, before, seed=0):
    """One sentence decides, after about `before` words that say nothing."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        topic = list(TOPICS)[n % 3]
        filler = [rng.choices(FILLER, k=k) for k in (rng.randint(before, before + 60), 20)]
        rows.append((" ".join([*filler[0], *rng.choices(TOPICS[topic], k=6), *filler[1]]), topic))
    return rows


def covered(parts):
    return {token for part in parts for token in range(part.start, part.stop)}


@given(st.integers(0, 3000), st.integers(4, 600))
def test_windows_cover_a_text_at_a_linear_cost(length, room):
    parts = slices(length, room)
    sizes = [part.stop - part.start for part in parts]
    assert covered(parts) == set(range(length))
    assert len({*sizes}) == 1 and sizes[0] <= room and sum(sizes) <= 1.35 * length


@given(st.integers(0, 900), st.integers(0, 900), st.integers(4, 300))
def test_windows_cover_both_texts_of_a_pair(first, second, room):
    parts = pair_slices(first, second, room)
    assert [covered(side) for side in zip(*parts, strict=True)] == [
        {*range(first)},
        {*range(second)},
    ]
    assert all(a.stop - a.start + b.stop - b.start <= room for a, b in parts)
    assert (len(parts) == 1) == (first + second <= room)


def test_the_deciding_sentence_at_token_5000_is_found(train, tmp_path, capsys):
    sides = {"validation": documents(30, 300, seed=1), "test": documents(30, 5000, seed=2)}
    rows, fast = documents(120, 300), {"max_length": 64, "epochs": 3, "learning_rate": 3e-3}
    assert train(rows, **sides, **fast).report["metrics"]["accuracy"] > 0.9
    assert headwise.load(tmp_path / "model").evaluate(sides["test"])["metrics"]["accuracy"] > 0.9
    assert "ran past" not in capsys.readouterr().err

    assert train(rows, "cut", truncate=True, **sides, **fast).report["metrics"]["accuracy"] < 0.6
    capsys.readouterr()
    headwise.load(tmp_path / "cut").predict([rows[0][0], "help"])
    assert "1 of 2 texts ran past 64 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["joint", "apart"])
def test_the_end_of_either_text_of_a_long_pair_is_read(train, mode):
    rows = [(text, text, label) for text, label in make_rows(30)]
    model, long = train(rows, effort="quick", max_length=32, pairs=mode), "help it now " * 40
    ends = [("box", "box"), ("login", "box"), ("box", "login")]
    results = model.predict([(long + a, long + long + b) for a, b in ends])
    assert len({result["confidence"] for result in results}) == 3


def test_a_document_scores_the_same_whatever_shares_its_batch(model_folder):
    model, texts = (
        headwise.load(model_folder),
        [t for n in (0, 700, 3000) for t, _ in documents(2, n)],
    )
    alone = np.concatenate([model.logits([text]) for text in texts])
    assert model.logits(texts) == pytest.approx(alone, abs=1e-4)
