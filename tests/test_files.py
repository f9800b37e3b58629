"""Reading: formats, encodings, dialects, headers and repairs."""

import csv
import gzip
import io
import json
import sys
import zipfile
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from headwise import InputError
from headwise.data.formats import delimited, source
from headwise.data.reading import CHUNK_ROWS, Options, read_chunks, read_tables
from headwise.data.table import from_object, joined

AWKWARD = {
    "text": ["NA", 'say "hi", then\nleave', "外卖很好", "null", "nan"],
    "label": ["None", "007", "好评", "NA", "-1"],
}
ENGLISH = [
    ("My card hasn't arrived, where is it?", "delivery"),
    ("I was charged twice at the café", "billing"),
    ("The app shows an error on start", "bug"),
    ("Please refund my last order", "billing"),
    ("Where is my parcel now", "delivery"),
    ("It crashes when I log in", "bug"),
    ("The invoice is wrong; fix it", "billing"),
    ("Still nothing after 3 weeks", "delivery"),
]
CHINESE = [
    ("外卖很好，送得也快", "好评"),
    ("等了两个小时才送到", "差评"),
    ("味道不错,下次还点", "好评"),
    ("菜都凉了，很失望", "差评"),
    ("分量很足，包装也好", "好评"),
    ("送错了餐，客服不理人", "差评"),
]
JAPANESE = [("とてもおいしかったです", "良い"), ("配達が遅くて困りました", "悪い")] * 2
HEADER = ("text", "label")


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue()


def columns(table):
    return {name: table.cells(name) for name in table.columns}


def rows_of(table):
    return list(zip(*columns(table).values(), strict=True))


def read(data, **options):
    return read_tables(data, Options(**options))[0]


@pytest.fixture
def load(tmp_path):
    def save_and_read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, **options)

    return save_and_read


def workbook(path, merges=(), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for merge in merges:
                sheet.merge_range(merge, "")
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"])
def test_every_format_keeps_cells_as_written(tmp_path, suffix, gzipped):
    frame, path = pd.DataFrame(AWKWARD), tmp_path / f"数据.{suffix}"
    if suffix in ("jsonl", "json"):
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    elif suffix == "parquet":
        frame.to_parquet(path)
    elif suffix == "xlsx":
        frame.to_excel(path, index=False, engine="xlsxwriter")
    else:
        frame.to_csv(path, sep="," if suffix == "csv" else "\t", index=False)
    if gzipped:
        packed = gzip.compress(path.read_bytes())
        (path := path.with_name(f"{path.name}.gz")).write_bytes(packed)
    assert columns(read(path)) == AWKWARD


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
    table = read(data)
    assert columns(table) == AWKWARD
    assert table.sample("label", 2) == ["None", "好评"]
    with pytest.raises(InputError, match=r"no column 'x'\. Its columns are 'text', 'label'"):
        table.cells("x")


def test_tuples_are_named_by_their_length_and_may_hold_lists():
    assert list(from_object([("a", "b", 1)]).columns) == ["text", "text_pair", "label"]
    assert list(from_object([("a", "b")], ["x", "y"]).columns) == ["x", "y"]
    assert columns(from_object([("a", ["b"])], ["x"])) == {"text": ["a"], "label": [["b"]]}
    assert from_object(pa.table({"tags": [["a", "b"]]}).to_pandas()).cells("tags") == [["a", "b"]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_long_file_comes_in_chunks_or_whole(tmp_path, suffix):
    frame, path = pd.DataFrame(ENGLISH * 1100, columns=HEADER), tmp_path / f"a.{suffix}"
    frame.to_csv(path.with_suffix(".csv"), index=False)
    frame.to_json(path.with_suffix(".jsonl"), orient="records", lines=True)
    frame.to_parquet(path.with_suffix(".parquet"))
    assert [chunk.first_row for chunk in read_chunks(path)] == [0, CHUNK_ROWS, 2 * CHUNK_ROWS]
    assert rows_of(read(path)) == ENGLISH * 1100


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        *((name, CHINESE) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk")),
        ("shift_jis", JAPANESE),
        ("cp1252", [*ENGLISH, ("It’s 5 € too much", "billing")]),
    ],
)
@pytest.mark.parametrize("ascii_rows", [0, 40_000])
def test_the_encoding_is_worked_out(load, encoding, rows, ascii_rows):
    rows = [ENGLISH[2]] * ascii_rows + rows
    assert rows_of(load(as_csv([HEADER, *rows]).encode(encoding))) == rows


def test_a_damaged_line_does_not_garble_the_others(load):
    with pytest.raises(InputError, match=r"line 8: not utf-8 text.*--encoding"):
        load(as_csv([HEADER, *CHINESE]).encode() + b"caf\xe9,x\n")


CLEAN = as_csv([HEADER, *ENGLISH])
BODY = as_csv(ENGLISH)
SAME_TABLE = {
    "semicolons": as_csv([HEADER, *ENGLISH], delimiter=";"),
    "tabs": as_csv([HEADER, *ENGLISH], delimiter="\t"),
    "bars": as_csv([HEADER, *ENGLISH], delimiter="|"),
    "sep line": "sep=;\n" + as_csv([HEADER, *ENGLISH], delimiter=";"),
    "single quotes": as_csv([HEADER, *ENGLISH], quotechar="'"),
    "all in single quotes": as_csv([HEADER, *ENGLISH], quotechar="'", quoting=csv.QUOTE_ALL),
    "spaces": "text, label\n" + "".join(f'"{text}", {label}\n' for text, label in ENGLISH),
    "old line ends": CLEAN.replace("\n", "\r"),
    "title": "Tickets of March\n" + CLEAN,
    "padded title": "Tickets of March,\n,\n" + CLEAN,
    "export details": "Exported,2024-03-01\nRows,8\n\n" + CLEAN,
    "group names": "Input,Answer\n" + CLEAN,
    "translated names": "text,label\n内容,标签\n" + BODY,
    "repeated header": as_csv([HEADER, *ENGLISH[:4], HEADER, *ENGLISH[4:]]),
    "totals": CLEAN + "Total,8\n",
    "remark": CLEAN + "\nExported by the help desk\n",
    "empty rows": "\n" + CLEAN.replace("bug\n", "bug\n\n,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "spill": CLEAN.replace('"', ""),
    "padded spill": as_csv([(*HEADER, ""), ("My card hasn't arrived", " where is it?", "delivery")])
    + as_csv((*row, "") for row in ENGLISH[1:]),
}


@pytest.mark.parametrize("case", SAME_TABLE)
def test_an_untidy_file_gives_the_clean_table(load, capsys, case):
    table = load(SAME_TABLE[case])
    assert (tuple(table.columns), rows_of(table), table.named) == (HEADER, ENGLISH, True)
    unremarkable = case in ("spaces", "old line ends", "empty rows", "trailing separators")
    assert capsys.readouterr().err.count("\n") == (not unremarkable)


@pytest.mark.parametrize("rows", [ENGLISH, CHINESE])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("header", [None, ("客户原话", "归属"), ("What they said", "Queue")])
def test_a_header_is_told_from_a_first_row(load, rows, separator, name, header):
    table = load(as_csv([header, *rows] if header else rows, delimiter=separator), name)
    assert rows_of(table) == rows
    assert tuple(table.columns) == (header or ("column_1", "column_2"))
    assert table.named == bool(header)


def test_an_unclear_header_is_asked_about(load):
    content = "What did you think of us?,Which team?\n" + BODY * 5
    with pytest.raises(InputError, match=r"line 1: .*--header or --no-header"):
        load(content)
    assert len(load(content, header=True)) == len(load(content, names=("Which team?",))) == 40
    assert len(load(content, header=False)) == 41


def test_an_index_and_a_sparse_column_of_notes_are_kept(load):
    assert list(load(pd.DataFrame(ENGLISH, columns=HEADER).to_csv()).columns) == ["index", *HEADER]
    notes = load(CLEAN.replace("\n", ",\n") + "It is broken again,bug,check this\n")
    assert notes.cells("column_3") == [""] * 8 + ["check this"]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "texts",
    [
        ['"never closed here', "nothing odd in this"],
        ['"opened in this row', "nothing odd in this", 'closed in this row"'],
        ['"Fine" is what she said', 'a screen of 5" or so'],
    ],
)
def test_stray_quotes_merge_no_rows(load, capsys, separator, texts):
    rows = [*ENGLISH[1:], *((text, "bug") for text in texts), *ENGLISH[1:]]
    content = "".join(separator.join(row) + "\n" for row in [HEADER, *rows])
    assert rows_of(load(content)) == rows
    assert "unbalanced quote" in capsys.readouterr().err


def test_stray_quotes_merge_no_rows_of_a_label_that_comes_late(load):
    late = [('"opened in this row', "late"), ('closed in this row"', "late")]
    content = CLEAN + BODY * 200 + "".join(f"{text},{label}\n" for text, label in late)
    assert rows_of(load(content))[-2:] == late


@pytest.mark.parametrize("dialect", [{"delimiter": ";"}, {"delimiter": "\t"}])
def test_long_documents_do_not_hide_the_dialect(load, dialect):
    rows = [(f"{text}, they said.\n\nAnd so on\n" * 70, label) for text, label in ENGLISH * 2]
    assert rows_of(load(as_csv(rows, **dialect))) == rows


def test_stray_quotes_in_a_tiny_tsv_merge_no_rows(load):
    table = load('text\tlabel\n"open\ta\nplain\tb\nclose"\tc\n', "a.tsv")
    assert table.cells("text") == ['"open', "plain", 'close"']


@pytest.mark.parametrize("header", ["text\n", ""])
def test_one_column_keeps_its_commas_and_blank_rows(load, header):
    texts = ["Well, it works for me", "", "No comma in this one", "One, two, three, go", "text"]
    texts = texts if header else texts[:-1]
    assert rows_of(load(header + "\n".join(texts) + "\n")) == [(text,) for text in texts]


@pytest.mark.parametrize(
    "lines",
    [
        ["text", "", '"quoted"', "[urgent] call me", " "],
        ["Hello, my card is lost", "Hi, where is it", "Well, it came", "Thanks, that is all"],
        ["味道不错,下次还点", "太慢了,不会再来", "一般般,还行吧"],
        ["[urgent] call me", "I take vitamin B"],
    ],
)
def test_every_plain_line_is_a_row(load, lines):
    assert columns(load("\n".join(lines) + "\n", "a.txt")) == {"text": lines}


def test_excels_unicode_text_is_a_table(load):
    content = as_csv([("评论", "标签"), *CHINESE], delimiter="\t").replace("\n", "\r\n")
    assert rows_of(load(content.encode("utf-16"), "a.txt")) == CHINESE


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "train"])
@pytest.mark.parametrize("gap", ["\t", " ", " NNP I-NP "])
def test_conll_gives_a_row_for_each_sentence(load, name, gap):
    tokens = [["#", '"', "\u200b", "New\xa0York"], ["北", "\u3000", "京"]]
    tags = [["O", "O", "O", "S-LOC"], ["B-LOC", "I-LOC", "E-LOC"]]
    first, second = (
        "".join(f"{word}{gap}{tag}\n" for word, tag in zip(*sentence, strict=True))
        for sentence in zip(tokens, tags, strict=True)
    )
    content = f"-DOCSTART- -X- -X- O\n\n{first}\t\n# id = 2\n{second}"
    assert columns(load(content, name)) == {"tokens": tokens, "tags": tags}


def test_conll_may_have_no_tags(load):
    assert columns(load("Hi\nBo\n\nBye\n", "a.conll")) == {"tokens": [["Hi", "Bo"], ["Bye"]]}


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_in_pandas_orientations(load, orient, indent):
    frame = pd.DataFrame(ENGLISH, columns=HEADER)
    content = frame.to_json(
        orient=orient, indent=indent, index=False if orient == "table" else None
    )
    assert rows_of(load(content, "a.json")) == ENGLISH


def test_other_shapes_of_json(load):
    rows = [{"text": "a", "spans": [{"start": 0}]}, {"text": "b", "late": 1}]
    expected = {"text": ["a", "b"], "spans": [[{"start": 0}], None], "late": [None, 1]}
    for content in (json.dumps({"version": 1, "data": rows}), "\n".join(map(json.dumps, rows))):
        assert columns(load(content, "a.json")) == expected
    assert columns(load(json.dumps(expected), "a.json")) == expected
    assert columns(load('["a", "b"]', "a.json")) == {"text": ["a", "b"]}
    assert columns(load('{"tokens": ["a", "b"]}', "a.jsonl")) == {"tokens": [["a", "b"]]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,label\nhi,a\n", {"text": ["hi"], "label": ["a"]}),
        ("text\tlabel\nhi\ta\n", {"text": ["hi"], "label": ["a"]}),
        ('{"text": "hi"}\n{"text": "bye"}\n', {"text": ["hi", "bye"]}),
        ('[\n "hi",\n "bye"\n]', {"text": ["hi", "bye"]}),
        ("Hi O\nBo B-PER\n", {"tokens": [["Hi", "Bo"]], "tags": [["O", "B-PER"]]}),
        ("hi, there\nbye\n", {"text": ["hi, there", "bye"]}),
    ],
)
def test_standard_input_is_told_by_content_and_can_be_read_twice(monkeypatch, content, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert columns(read("-")) == columns(next(read_chunks(Path("-")))) == expected


def test_a_folder_has_a_subfolder_for_each_class(tmp_path, capsys):
    for name in (".DS_Store", "README.txt", "__MACOSX/好评/0.txt", "好评/._0.txt", "差评/.keep"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\1")
    for number, (text, label) in enumerate(CHINESE):
        encoding = "utf-16" if number == 0 else "gbk"
        (tmp_path / label / f"{number}.txt").write_text(text + "\n", encoding)
    expected = sorted((f"{label}/{n}.txt", text, label) for n, (text, label) in enumerate(CHINESE))
    assert rows_of(read(tmp_path)) == expected
    assert "left out 1 file" in capsys.readouterr().err
    assert list(read(tmp_path / "好评").columns) == ["file", "text"]


def test_a_sheet_reads_as_excel_shows_it(tmp_path):
    rows = [
        ["Tickets of March"],
        ["id", "text", "label", "day"],
        ["007", "I was charged twice", "billing", date(2024, 3, 1)],
        [12, "Please refund my order", None, date(2024, 3, 2)],
        [],
        ["110101199003071234", "It crashes on start", -1, 0.5],
    ]
    table = read(workbook(tmp_path / "a.xlsx", ["A1:D1", "C3:C4"], Tickets=rows))
    assert table.texts("id") == ["007", "12", "110101199003071234"]
    assert table.texts("label") == ["billing", "billing", "-1"]
    assert table.texts("day") == ["2024-03-01", "2024-03-02", "0.5"]


def test_other_sheets_are_never_ignored_silently(tmp_path, capsys):
    english, chinese = [HEADER, *ENGLISH], [HEADER, *CHINESE]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Data=english, Empty=[])
    assert rows_of(read(path)) == ENGLISH
    assert "read the sheet 'Data', not 'Notes'" in capsys.readouterr().err
    path = workbook(path, March=english, April=chinese)
    with pytest.raises(InputError, match=r"'March', 'April'.*--sheet"):
        read(path)
    assert rows_of(read(path, sheet="april")) == rows_of(read(path, sheet="2")) == CHINESE
    with pytest.raises(InputError, match="no sheet 'May'"):
        read(path, sheet="May")


PAIRS = "first,second,label\n" + as_csv((text, text, label) for text, label in ENGLISH)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n,\n", "is empty"),
        ("a.csv", CLEAN + "cut in\nthe middle,bug\n", "line 10: 1 cell where the header has 2"),
        ("a.csv", CLEAN + "It has two labels,bug,billing\n", "line 10: 3 cells"),
        ("a.csv", PAIRS + "Well, it is here, or there,bug\n", "line 10: 4 cells"),
        ("a.csv", b"text,text\na,b\n", "more than one column named 'text'"),
        ("a.csv", b"text,label\n" + b"a" * 10_000_001 + b",b\n", "line 2: .*the limit"),
        ("a.csv", b"a," * 20_000, "columns, and the limit"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99, mtime=0)[:-9], "Cannot read"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n[1]\n', "line 2: each line must be a JSON object"),
        ("a.jsonl", b"[" * 100_000, "line 1: JSON is nested"),
        ("a.json", b"[" * 101 + b"]" * 101, "line 1: JSON is nested"),
        ("a.json", b'{"train": [{"a": 1}], "test": [{"a": 2}]}', "which of 'train', 'test'"),
        ("a.conll", b"Hi O\nthere\nBo B-PER\n", "line 2: 'there' needs both"),
        ("a.parquet", b"text,label\n", "as Parquet"),
        ("a.xlsx", b"text,label\n", "as an Excel workbook"),
        ("a.doc", b"text", "Cannot tell the format"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_broken_file_is_explained(load, name, content, message):
    with pytest.raises(InputError, match=message):
        load(content, name)


def test_a_file_that_unpacks_too_far_is_refused(load, monkeypatch):
    monkeypatch.setattr(source, "ALWAYS_UNPACKED_BYTES", 1000)
    archive, content = io.BytesIO(), b"a" * 1_000_000
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", content)
    for name, packed in (("a.csv.gz", gzip.compress(content)), ("a.xlsx", archive.getvalue())):
        with pytest.raises(InputError, match="unpacks to more than"):
            load(packed, name)


def test_a_large_clean_file_stays_in_arrow(load):
    rows = [*ENGLISH, ('Say "hi",\nthen go', "bug"), ("'=1+1", "bug")] * 4000
    table = load("\ufeffTickets of March\n" + as_csv([HEADER, *rows]))
    assert isinstance(table.columns["text"], pa.ChunkedArray)
    assert table.texts("text") == [text.lstrip("'") for text, _ in rows]


PIECES = ['"', '""', ",", "\n", "\r\n", " ", "a b", ",bug\n", "text,label\n", "Total,8\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_reading_in_bulk_agrees_with_reading_row_by_row(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("bulk") / "a.csv"
    path.write_bytes((CLEAN + BODY + "".join(pieces)).encode())

    def outcome(reading):
        try:
            return columns(reading())
        except InputError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", 0)
        assert outcome(lambda: read(path)) == outcome(lambda: joined(read_chunks(path)))


def test_a_file_named_for_its_language_has_a_text_in_each_line(tmp_path):
    (path := tmp_path / "news.de").write_text("Ja, gut\nNein, danke\n")
    assert read_tables(path)[0].cells("text") == ["Ja, gut", "Nein, danke"]
