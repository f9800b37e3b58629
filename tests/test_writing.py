"""Writing results, and reading them back."""

import io
import json
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from headwise import InputError
from headwise.data import excel_cells
from headwise.data.csv_cells import escape, unescape
from headwise.data.reading import Options, read_tables
from headwise.data.table import Table
from headwise.data.writing import check_output, write_results

RESULT = {
    "prediction": ["好", "b"],
    "confidence": -0.25,
    "abstain": False,
    "unused": None,
    "spans": [{"start": 0, "label": "PER"}],
    "scores": {"a": 0.75, "b": 0.25},
}


def written(path, table, results):
    with path.open("wb") as file:
        write_results(file, path, [(table, results)], results[0])
    return read_tables(path)[0]


@given(st.text("'=+-@1.e \tx"))
def test_escaping_is_reversible_and_leaves_no_formula(cell):
    guarded = escape(cell)
    assert unescape(guarded) == cell
    if guarded.startswith(("=", "+", "-", "@", "\t")):
        float(guarded)  # only a number may begin so


AWKWARD = st.lists(
    st.sampled_from([*"\"',;|\t\n\r =@-\\\0", "text", "Total", "_x000D_", "<r>", "</r>", "好"])
).map("".join)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl.gz", "parquet"])
@given(st.lists(st.text(st.characters(codec="utf-8")) | AWKWARD, min_size=1, max_size=8))
@example(["<r>a</r>", "'a'", "text", "", " a "])
def test_what_is_written_reads_back(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.mktemp("out") / f"a.{suffix}"
    results = [{"prediction": "-1", "confidence": 0.5, "abstain": False}] * len(texts)
    table = written(path, Table("", {"text": texts}), results)
    assert (table.texts("text"), table.texts("prediction")) == (texts, ["-1"] * len(texts))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
def test_results_may_hold_lists_and_mappings(tmp_path, suffix):
    results = [RESULT, RESULT | {"prediction": [], "spans": []}]
    table = written(tmp_path / f"a.{suffix}", Table("", {"text": ["a", "b"]}), results)
    flat = suffix in ("csv", "xlsx")
    for key in ("prediction", "spans"):
        cells = [json.loads(cell) if flat else cell for cell in table.cells(key)]
        assert cells == [RESULT[key], []]
    assert (table.texts("unused"), table.texts("confidence")) == (["", ""], ["-0.25"] * 2)
    assert ("scores.a" if flat else "scores") in table.columns


def test_a_workbook_keeps_numbers_ids_and_dates_and_holds_no_formula(tmp_path):
    path, cells = tmp_path / "a.xlsx", ["=1+1", "007", "110101199003071234", "1.50", "-1"]
    table = written(path, Table("", {"text": cells}, from_csv=True), [RESULT] * 5)
    assert table.cells("text") == [*cells[:-1], -1]
    with zipfile.ZipFile(path) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")
    cells = [date(2024, 3, 1), datetime(2024, 3, 1, 9, 30), True, 110101199003071234]
    table = written(path, Table("", {"text": cells}), [RESULT] * 4)
    assert table.cells("text") == [*cells[:-1], "110101199003071234"]


def test_what_cannot_be_written_is_refused_before_the_work(tmp_path, monkeypatch, capsys):
    path = tmp_path / "a.csv"
    path.write_text("text;label\nfine;a\n" + "x" * 32_768 + ";b\n")
    check_output(Path("out.csv"), path, Options())
    with pytest.raises(InputError, match="Cannot tell the format"):
        check_output(Path("out.txt"), path, Options())
    with pytest.raises(InputError, match="'text' in data row 2 is longer than the 32,767"):
        check_output(Path("out.xlsx"), path, Options())
    monkeypatch.setattr(excel_cells, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="rows that Excel allows"):
        check_output(Path("out.xlsx"), Table("", {"text": ["a", "b"]}), Options())
    assert not capsys.readouterr().err  # the real reading says what it worked out


def test_a_users_column_with_our_name_is_kept():
    file, table = io.BytesIO(), Table("", {"p": ["mine"], "input_p": ["also"]})
    write_results(file, Path("a.jsonl"), [(table, [{"p": "ours"}])], {"p": ""})
    assert json.loads(file.getvalue()) == {"input_input_p": "mine", "input_p": "also", "p": "ours"}
