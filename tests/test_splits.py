import numpy as np
import pytest
from helpers import make_rows, prepare
from hypothesis import given
from hypothesis import strategies as st

from headwise import InputError
from headwise.data.splitting import folds, hold_out, holdout_size

ROWS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 5)), min_size=2, max_size=200)


def arrays(rows):
    texts, classes = zip(*rows, strict=True)
    return np.array(texts, np.uint64), np.array(classes)


@given(ROWS, st.integers(0, 50), st.integers(0, 9))
def test_holding_out_keeps_twins_together_and_every_class(rows, size, seed):
    hashes, classes = arrays(rows)
    staying, held = hold_out(hashes, classes, size, seed)
    assert sorted([*staying, *held]) == list(range(len(rows)))
    assert len(held) <= size
    assert not {*hashes[staying]} & {*hashes[held]}
    assert {*classes[staying]} == {*classes}


@given(ROWS)
def test_folds_hold_out_each_row_once(rows):
    hashes, classes = arrays(rows)
    parts = folds(hashes, classes, 0)
    assert sorted(row for _, held in parts for row in held) == list(range(len(rows)))
    assert not any({*hashes[learned]} & {*hashes[held]} for learned, held in parts)


def test_the_split_is_stratified():
    classes = np.repeat([0, 1, 2], [800, 150, 50])
    _, held = hold_out(np.arange(1000, dtype=np.uint64), classes, 100, seed=3)
    assert np.bincount(classes[held]) == pytest.approx([80, 15, 5], abs=1)


def test_a_larger_file_gives_up_a_smaller_share():
    shares = [2 * holdout_size(rows, 2) / rows for rows in (400, 10_000, 1_000_000)]
    assert 0.15 >= shares[0] > shares[1] > shares[2] > 0


def test_the_split_does_not_depend_on_row_order():
    rows = make_rows(600)
    first, second = (prepare(data) for data in (rows, sorted(rows)))
    assert sorted(first.test.texts) == sorted(second.test.texts)
    assert len(first.test) + len(first.validation) <= 0.15 * 600


def test_texts_equal_but_for_case_and_spacing_stay_on_one_side():
    rows = make_rows(500)
    dataset = prepare(rows + [(f" {t.upper()}  ", y) for t, y in rows])
    sides = [
        {t.strip().lower() for t in s.texts}
        for s in (dataset.train, dataset.validation, dataset.test)
    ]
    assert sum(map(len, sides)) == 500


def test_given_files_lose_the_rows_that_trained_or_chose(capsys):
    rows = make_rows(100)
    dataset = prepare(rows[:60], rows[55:80], rows[50:])
    assert dataset.test.texts == [text for text, _ in rows[80:]]
    assert len(dataset.validation) == 20
    assert "Left out 30 rows of --test" in capsys.readouterr().err
    with pytest.raises(InputError, match="Every text in --test"):
        prepare(rows, None, rows[:9])
