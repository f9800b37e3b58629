import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from headwise import InputError
from headwise.data.columns import label_column, text_column
from headwise.data.csv_cells import escape, unescape
from headwise.data.examples import labelled
from headwise.data.reading import read_tables
from headwise.data.table import Table, from_object
from headwise.data.writing import write_results

AWKWARD = {
    "text": ["NA", 'say "hi", then\nleave', "外卖很好", "null", "nan"],
    "label": ["None", "007", "好评", "NA", "-1"],
}


def read(path, encoding=None):
    return read_tables(path, encoding)[0].columns


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_every_format_keeps_cells_as_written(tmp_path, suffix, gzipped):
    frame, path = pd.DataFrame(AWKWARD), tmp_path / f"数据.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, sep="," if suffix == "csv" else "\t", index=False)
    if gzipped:
        packed = gzip.compress(path.read_bytes())
        (path := path.with_name(f"{path.name}.gz")).write_bytes(packed)
    assert read(path) == AWKWARD


@pytest.mark.parametrize(
    "data",
    [
        AWKWARD,
        pd.DataFrame(AWKWARD),
        pa.table(AWKWARD),
        list(zip(*AWKWARD.values(), strict=True)),
        pd.DataFrame(AWKWARD).to_dict("records"),
    ],
)
def test_python_objects_are_tables(data):
    assert read(data) == AWKWARD


def test_a_file_longer_than_one_chunk_is_whole(tmp_path):
    rows = make_rows(9000)
    columns = read(write_csv(tmp_path / "big.csv", rows))
    assert list(zip(*columns.values(), strict=True)) == rows


def test_stray_quotes_in_tsv_merge_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"open\ta\nplain\tb\nclose"\tc\n')
    assert read(tmp_path / "a.tsv")["text"] == ['"open', "plain", 'close"']


def test_another_encoding_is_asked_for_and_then_read(tmp_path):
    (tmp_path / "a.csv").write_bytes("text,label\n外卖很好,好评\n".encode("gbk"))
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv", "gbk") == {"text": ["外卖很好"], "label": ["好评"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text;label\nok;a\n", "separated by semicolons"),
        ("a.csv", b'text,label\nok,a\n"open,b\nmore,c\n', "line 3.*quote"),
        ("a.csv", b"text,label\nok,a\nwell, then,b\n", "line 3: 3 cells where the header has 2"),
        ("a.csv", b"text,text\na,b\n", "more than one column named 'text'"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99)[:-9], "Cannot read"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", b"[1]\n", "line 1: each line must be a JSON object"),
        ("a.jsonl", b"[" * 100_000, "line 1: not valid JSON"),
        ("a.parquet", b"text,label\n", "as Parquet"),
        ("a.doc", b"text", "Cannot tell the format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_first_row_is_not_lost_as_a_header(tmp_path):
    first, *rows = make_rows(9)
    with pytest.raises(InputError, match="no header"):
        labelled(read_tables(write_csv(tmp_path / "a.csv", rows, first)), *first)


def test_blank_rows_are_counted(capsys):
    frame = pd.DataFrame({"text": ["a", " ", "c", "d"], "label": [1, 2, None, 9]})
    examples = labelled([from_object(frame)], "text", "label")
    assert (examples.labels, examples.label_type) == (["1", "9"], "integer")
    warnings = capsys.readouterr().err
    assert "blank text (data rows 2)" in warnings and "blank label (data rows 3)" in warnings


def test_columns_are_found_by_content_or_asked_for():
    texts, labels = zip(*make_rows(30), strict=True)
    columns = {"ticket_id": [f"T {n} abc" for n in range(30)], "队列": labels, "what": texts}
    table = from_object(columns)
    assert (text_column(table, None), label_column(table, None, "what")) == ("what", "队列")
    with pytest.raises(InputError, match=r"'what', 'reply'.*--text"):
        text_column(from_object(columns | {"reply": texts}), None)
    with pytest.raises(InputError, match="--label"):
        label_column(from_object(columns | {"agent": labels}), None, "what")


@given(st.text("'=+-@1.e \tx"))
def test_escaping_is_reversible_and_leaves_no_formula(cell):
    written = escape(cell)
    assert unescape(written) == cell
    if written.startswith(("=", "+", "-", "@", "\t")):
        float(written)  # only a number may begin so


@given(
    st.lists(st.text(st.characters(codec="utf-8")), min_size=1),
    st.sampled_from(["csv", "jsonl.gz", "parquet"]),
)
def test_what_is_written_reads_back(tmp_path_factory, texts, suffix):
    path, file, result = tmp_path_factory.mktemp("out") / f"a.{suffix}", io.BytesIO(), {"p": "-1"}
    write_results(file, path, [(Table("", {"text": texts}), [result] * len(texts))], result)
    path.write_bytes(file.getvalue())
    assert read(path) == {"text": texts, "p": ["-1"] * len(texts)}


def test_a_users_column_with_our_name_is_kept():
    file, table = io.BytesIO(), Table("", {"p": ["mine"], "input_p": ["also"]})
    write_results(file, Path("a.jsonl"), [(table, [{"p": "ours"}])], {"p": ""})
    assert json.loads(file.getvalue()) == {"input_input_p": "mine", "input_p": "also", "p": "ours"}
