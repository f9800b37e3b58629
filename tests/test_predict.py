import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import json_lines, make_rows, write_csv

import headwise
from headwise import InputError

STORED = Path(__file__).parent / "stored"
TEXTS = ["my parcel box is late", "", "=invoice charge", "password login " * 400]


@pytest.fixture(scope="module")
def model(model_folder):
    return headwise.load(model_folder, device="cpu")


@pytest.fixture
def texts_file(tmp_path):
    rows = [(f"00{n}", text, "mine") for n, text in enumerate(TEXTS)]
    return write_csv(tmp_path / "new.csv", rows, ("id", "text", "prediction"))


def test_every_row_gets_a_line_in_order(model, texts_file, tmp_path):
    assert model.predict_to(texts_file, tmp_path / "out.jsonl") == 4
    lines = json_lines(tmp_path / "out.jsonl")
    assert [(line["id"], line["text"], line["input_prediction"]) for line in lines] == [
        (f"00{n}", text, "mine") for n, text in enumerate(TEXTS)
    ]
    assert [line["abstain"] for line in lines] == [False, True, False, False]
    for line, text in zip(lines, TEXTS, strict=True):
        assert next(iter(line["scores"].items())) == (line["prediction"], line["confidence"])
        assert sum(line["scores"].values()) == pytest.approx(1)
        assert line["scores"] == pytest.approx(model.predict([text])[0]["scores"], abs=1e-4)


def test_csv_output_is_safe_in_excel(model, texts_file, tmp_path):
    model.predict_to(texts_file, tmp_path / "out.csv")
    written = (tmp_path / "out.csv").read_bytes()
    assert written.startswith(b"\xef\xbb\xbfid,text,input_prediction,prediction,confidence,abstain")
    assert b"002,'=invoice charge," in written


def test_parquet_output_keeps_column_types(model, tmp_path):
    frame = pd.DataFrame(
        {"n": [2**60, 1], "when": pd.to_datetime(["2026-01-02", None]), "text": TEXTS[:2]}
    )
    frame.to_parquet(tmp_path / "in.parquet")
    model.predict_to(tmp_path / "in.parquet", tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(written[frame.columns], frame)
    assert written["prediction"][0] == "delivery"


def test_python_takes_texts_tables_and_paths(model, texts_file):
    expected = model.predict(TEXTS)
    for data in (
        pd.Series(TEXTS),
        pd.DataFrame({"body": TEXTS}),
        pa.table({"text": TEXTS}),
        str(texts_file),
    ):
        assert model.predict(data) == expected
    assert len(model.predict("I cannot open report.csv")) == 1
    assert model.predict([]) == []


def test_a_folder_is_never_taken_for_a_text(model, tmp_path, monkeypatch):
    (tmp_path / "mail").mkdir()
    for n in range(3):
        (tmp_path / "mail" / f"{n}.txt").write_text(TEXTS[0])
    monkeypatch.chdir(tmp_path)
    assert len(model.predict("mail/")) == 3
    with pytest.raises(InputError, match="is a folder"):
        model.predict("mail")


def test_only_our_own_files_are_replaced(model, texts_file, tmp_path):
    out = write_csv(tmp_path / "out.csv", [("precious", "row")])
    with pytest.raises(InputError, match="--overwrite"):
        model.predict_to(texts_file, out)
    with pytest.raises(InputError, match="is or holds the input"):
        model.predict_to(texts_file, texts_file, overwrite=True)
    model.predict_to(texts_file, out, overwrite=True)
    assert model.predict_to(["one row"], out) == 1


def test_a_failure_late_in_the_file_leaves_the_old_output(model, tmp_path):
    out = tmp_path / "out.jsonl"
    model.predict_to(["first"], out)
    data = write_csv(tmp_path / "bad.csv", [*make_rows(5000), ("too few cells",)])
    with pytest.raises(InputError, match="line 5002"):
        model.predict_to(data, out)
    assert len(json_lines(out)) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"bad.csv", "out.jsonl"}


def test_a_file_locked_by_excel_is_named_before_any_work(model, tmp_path, monkeypatch):
    out = tmp_path / "out.csv"
    model.predict_to(["first"], out)
    real = type(out).open

    def windows_open(path, mode="r", *args, **kwargs):
        if path == out and mode != "rb":
            raise PermissionError(13, "Permission denied")
        return real(path, mode, *args, **kwargs)

    monkeypatch.setattr(type(out), "open", windows_open)
    with pytest.raises(InputError, match="open in Excel"):
        model.predict_to(tmp_path / "not-even-read.csv", out)


def test_rows_that_trained_the_model_never_count(model, tickets):
    report = model.evaluate(tickets, train=tickets)
    assert (report["rows"], report["seen_rows"], report["scored_rows"]) == (600, 555, 45)
    assert report["baselines"]["tfidf"]["training_rows"] == 555
    assert model.evaluate(tickets, include_seen=True)["scored_on"] == "seen_rows"
    with pytest.raises(InputError, match="--include-seen"):
        model.evaluate([(text.upper(), label) for text, label in make_rows(1)])


def test_a_score_says_when_the_record_of_splits_is_missing(model_folder, tickets, tmp_path):
    moved = shutil.copytree(model_folder, tmp_path / "moved")
    assert headwise.load(moved).evaluate(tickets)["scored_on"] == "unchecked_rows"


def test_a_model_is_not_scored_against_its_own_predictions(model, tmp_path):
    model.predict_to([text for text, _ in make_rows(30, seed=3)], tmp_path / "out.csv")
    with pytest.raises(InputError, match="--label"):
        model.evaluate(tmp_path / "out.csv")


def test_a_first_text_is_not_lost_as_a_header(model, tmp_path):
    (tmp_path / "bare.csv").write_text("where is my parcel\nmy box is late\n")
    assert len(model.predict(tmp_path / "bare.csv")) == 2
    assert len(model.predict(tmp_path / "bare.csv", header=True)) == 1


def test_a_heading_of_two_words_is_not_a_text(model, tmp_path):
    rows = [(text,) for text, _ in make_rows(40)]
    assert len(model.predict(write_csv(tmp_path / "a.csv", rows, ["Customer comment"]))) == 40


def test_labels_that_the_model_has_none_of_are_refused(model):
    with pytest.raises(InputError, match="is one of the model's"):
        model.evaluate(make_rows(9, (0, 1)))


@pytest.mark.parametrize("name", ["headwise.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_file_is_named(model_folder, tmp_path, name):
    copy = shutil.copytree(model_folder, tmp_path / "copy")
    path = next(copy.rglob(name))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=name.split(".")[0]):
        headwise.load(copy)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "headwise.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade headwise"):
        headwise.load(tmp_path)


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_a_folder_of_each_format_still_opens_whole(stored):
    model = headwise.load(stored / "model", device="cpu")
    for line in json_lines(stored / "predictions.jsonl"):
        assert model.predict([line["text"]])[0]["scores"] == pytest.approx(line["scores"], abs=1e-4)
    assert model.evaluate(make_rows(600))["seen_rows"] == 555
    for lines in stored.glob("*.seen.jsonl"):
        reader = headwise.load(stored / lines.name.partition(".")[0], device="cpu")
        for line in json_lines(lines):
            (result,) = reader.predict(stored / line["image"], labels=line.get("labels"))
            assert result["scores"] == pytest.approx(line["scores"], abs=1e-4)
    for lines in stored.glob("*.assigned.jsonl"):
        topics = headwise.load(stored / lines.name.partition(".")[0], device="cpu")
        for line in json_lines(lines):
            (result,) = topics.predict([line.pop("text")])
            assert {key: result[key] for key in line} == pytest.approx(line, abs=1e-4)
    for lines in stored.glob("*.written.jsonl"):
        writer = headwise.load(stored / lines.name.partition(".")[0], device="cpu")
        for line in json_lines(lines):
            (result,) = writer.predict([line["text"]], temperature=0, max_new_tokens=8)
            assert result["prediction"] == line["prediction"]
            assert result["confidence"] == pytest.approx(line["confidence"], abs=1e-4)
