"""Which columns and which task a table gives."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_rows

from headwise import InputError
from headwise.data.examples import labelled
from headwise.data.table import from_object
from headwise.recipe.reading import read_files
from headwise.spec.settings import Settings

TEXTS, CLASSES = map(list, zip(*make_rows(60), strict=True))
SETS = [("a",), ("a", "b"), ("b",), ("b", "c"), ("c",), ("a", "c")] * 10


def read(columns, **settings):
    return read_files(({"text": TEXTS} | columns, None, None), Settings(**settings), None)


def columns_of(table):
    columns = read_files((table, None, None), Settings(), None).columns
    return columns.text, columns.label


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {"labels": [mark.join(names) for names in SETS]}
            for mark in ("|", "; ", ", ", "、", "，")
        ),
        {"labels": [list(names) for names in SETS]},
        {"labels": [str(list(names)) for names in SETS]},
        {"labels": [str(list(names)).replace("'", '"') for names in SETS]},
        {"labels": [str(np.array(names)) for names in SETS]},
        {name: [int(name in names) for names in SETS] for name in "abc"},
        {name: ["x" * (name in names) for names in SETS] for name in "abc"},
    ],
    ids=lambda columns: str([cells[1] for cells in columns.values()]),
)
def test_every_way_to_write_several_labels_gives_the_same_rows(columns):
    files = read(columns)
    assert (files.task, files.labels, files.data.labels) == ("multilabel", [*"abc"], SETS)


@pytest.mark.parametrize(
    ("column", "cells", "task"),
    [
        ("label", ["Food, drink", "Travel", "Tools; garden"] * 20, "classify"),
        ("label", ["billing|refund", "billing|invoice", "parcel|late"] * 20, "classify"),
        ("label", [["a"], ["b"]] * 30, "classify"),
        ("label", list(range(20)) * 3, "classify"),
        ("stars", [1, 2, 3, 4, 5] * 12, "classify"),
        ("label", ["1.0", "2.0"] * 30, "classify"),
        ("label", ["1.1", "1.2", "2.1"] * 20, "classify"),
        ("label", [f"{n:03}" for n in range(20)] * 3, "classify"),
        ("label", [n / 7 for n in range(60)], "regress"),
        ("label", [n * n for n in range(60)], "regress"),
        ("score", list(range(20)) * 3, "regress"),
        ("score", ["3,5", "4", "0,25"] * 20, "regress"),
        ("score", [f"{5 * n}%" for n in range(20)] * 3, "regress"),
        ("label", [[[0, 2, "X"]], []] * 30, "tag"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_task_follows_from_the_labels(column, cells, task):
    assert read({column: cells}).task == task


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["3,867", "0,5"], [3.867, 0.5]),
        (["$1,200", "$3.70"], [1200, 3.7]),
        (["-2 €", "1,5 €"], [-2, 1.5]),
    ],
)
def test_other_cells_settle_what_a_comma_means(cells, numbers):
    assert read({"price": cells * 30}).data.labels[:2] == numbers


def test_the_task_may_be_overruled():
    assert read({"stars": [1, 2, 3] * 20}, task="regress").data.labels[:3] == [1.0, 2.0, 3.0]
    assert read({"label": ["a", "a|b", "b"] * 20}, task="classify").labels == ["a", "a|b", "b"]


def test_columns_with_one_mark_in_each_row_are_classes():
    files = read({name: [int(name == label) for label in CLASSES] for name in {*CLASSES}})
    assert (files.task, files.data.labels) == ("classify", CLASSES)


def test_an_empty_list_is_no_labels_and_a_blank_is_no_answer():
    files = read({"labels": ["a|b", "[]", "", " b |a|", "b", "a"] * 10})
    assert files.data.labels[:3] == [("a", "b"), (), ("a", "b")]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"score": [n / 7 for n in range(59)] + ["n/a"]}, {}, "row 60.*'n/a' is not a number"),
        ({"score": [0.5] * 59 + ["inf"]}, {}, "'inf' is not a number"),
        ({"price": ["1,200", "800"] * 30}, {}, "thousands or decimals"),
        ({"label": ["1,2", "3"] * 30}, {}, "--task regress or --task multilabel"),
        ({"score": [2.5] * 60}, {}, "Every row has the number 2.5"),
        ({"a": [0, 1] * 30, "b": [0, 1, 2] * 20}, {"label": ["a,b"]}, "row 3, column 'b'"),
        ({"labels": [list(names) for names in SETS]}, {"task": "classify"}, "row 2.*multilabel"),
        ({"labels": [[]] * 60}, {}, "No row has any label"),
        ({"label": [{"a": 1}] * 60}, {}, "not a label"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_labels_are_explained(columns, settings, message):
    with pytest.raises(InputError, match=message):
        read(columns, **settings)


def test_too_many_classes_are_refused():
    rows = [(f"text {n}", f"class {n // 2}") for n in range(10_002)]
    with pytest.raises(InputError, match="5,000 at most"):
        read_files((rows, None, None), Settings(), None)


def test_blank_rows_are_counted(capsys):
    frame = pd.DataFrame({"text": ["a", " ", "c", "d"], "label": [1, 2, None, 9]})
    examples = labelled([from_object(frame)], ["text"], ["label"], "classify")
    assert (examples.labels, examples.label_type) == (["1", "9"], "integer")
    warnings = capsys.readouterr().err
    assert "blank text (data rows 2)" in warnings and "blank label (data rows 3)" in warnings


def test_columns_are_found_by_content_or_asked_for():
    table = {"ticket_id": [f"T {n} abc" for n in range(60)], "队列": CLASSES, "what": TEXTS}
    assert columns_of(table) == (["what"], "队列")
    with pytest.raises(InputError, match=r"'what', 'reply'.*--text"):
        columns_of(table | {"reply": TEXTS})
    with pytest.raises(InputError, match="--label"):
        columns_of(table | {"agent": CLASSES})


@pytest.mark.parametrize(
    "ids",
    [
        list(range(60)),
        [f"TK-{n * 7919 % 1000}" for n in range(60)],
        [10**17 - n**5 - 1 for n in range(60)],
    ],
    ids=["counting", "codes", "long"],
)
def test_ids_are_never_text_or_label_whatever_their_name(ids):
    with pytest.raises(InputError, match="--label"):
        columns_of({"ref": ids, "text": TEXTS})
    with pytest.raises(InputError, match="--text"):
        columns_of({"ref": ids, "label": CLASSES})


@pytest.mark.parametrize(
    ("names", "used"),
    [
        (["sentence1", "sentence2"], 2),
        (["Premise", "Hypothesis"], 2),
        (["text_a", "text_b"], 2),
        (["message", "agent_reply"], 1),
    ],
)
def test_only_a_recognised_pair_is_read_unasked(names, used):
    assert columns_of(dict.fromkeys(names, TEXTS) | {"label": CLASSES})[0] == names[:used]
