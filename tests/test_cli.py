import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import command, json_lines, make_rows, same_weights, write_csv

from headwise.report.terminal import prediction_line
from headwise.spec.settings import Settings

ROOT = Path(__file__).parents[1]


def test_train_predict_and_evaluate_with_chinese_paths_on_a_cp936_console(base, tmp_path):
    labels = ("账单", "物流🚚", "007")
    data = write_csv(tmp_path / "工单.csv", make_rows(500, labels), ("内容", "类别"))
    model, env = tmp_path / "模型", {"PYTHONIOENCODING": "cp936"}
    (tmp_path / "a.toml").write_text("epochs = 9\nbatch-size = 107\n")
    flags = ["--base", base, "--config", tmp_path / "a.toml", "--epochs", 2, "--json"]
    trained = json.loads(command("train", data, "--out", model, *flags, env=env).stdout)
    assert (trained["rows"], trained["text"], trained["label"]) == (500, ["内容"], "类别")
    assert trained["training"]["steps"] == 8  # the flag overrules the file, which sets the rest

    evaluated = json.loads(command("evaluate", model, data, "--json", env=env).stdout)
    assert evaluated["metrics"] == trained["metrics"]
    assert (
        command("predict", model, data, "--out", tmp_path / "结果.jsonl", env=env).returncode == 0
    )
    assert {line["prediction"] for line in json_lines(tmp_path / "结果.jsonl")} == {*labels}
    shown = command("predict", model, "--input", "my parcel box is late", env=env)
    assert "\\U0001f69a\t" in shown.stdout


def test_the_score_is_shown_with_what_is_needed_to_judge_it(base, tmp_path):
    rows = make_rows(60)
    rows[:6] = [(text, "billing") for text, _ in rows[:6]]
    data = write_csv(tmp_path / "a.csv", rows)
    result = command("train", data, "--out", tmp_path / "m", "--base", base, "--effort", "quick")
    parts = ("describes the recipe", "95% interval", "macro-F1", "TF-IDF", "commonest class")
    for part in (*parts, "Weakest classes", "Commonest confusions"):
        assert part in result.stdout
    assert "text from 'text', and 3 classes from 'label'. The task is classify" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["train", "nowhere.csv", "--out", "{tmp}/m"], "There is no file nowhere.csv"),
        (["train", "a.csv", "--out", "{tmp}/m", "--effort", "huge"], "huge"),
        (["predict", "{tmp}"], "either a file of texts or --input"),
        (["evaluate", "{tmp}", "a.csv"], "is not a model"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(args, message, tmp_path):
    result = command(*(arg.format(tmp=tmp_path) for arg in args))
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_training_and_evaluating_import_only_what_they_need(base, tickets, shrunk_folder, tmp_path):
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    training = "train", tickets, "--base", base, "--out", tmp_path / "model", "--epochs=0.2"
    for args, unwanted in (
        (training, {"torch._dynamo", "onnx"}),
        (("evaluate", shrunk_folder, tickets, "--include-seen"), {"sklearn", "torch"}),
    ):
        done = command(*args, "--device=cpu", prelude=prelude)
        assert done.returncode == 0 and "numpy" in done.stderr.split()
        assert not unwanted & {*done.stderr.split()}


def test_help_imports_nothing_heavy():
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    result = command("train", "--help", prelude=prelude)
    assert "--learning-rate" in result.stdout and "typer" in result.stderr
    assert not {"torch", "numpy", "sklearn"} & {*result.stderr.split()}
    assert "--overwrite" in result.stdout and "bool" not in result.stdout


def test_a_text_cannot_drive_the_terminal():
    line = prediction_line("a\x1b[2J\nb", {"prediction": "x\ty", "confidence": 1, "abstain": False})
    assert line == "x\\ty\t1.000\ta\\x1b[2J\\nb"


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`(\w+)`", page))
    assert not {field.name for field in fields(Settings)} - documented


def test_the_example_in_the_blocks_page_runs():
    page = (ROOT / "docs" / "blocks.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    assert scope["pooled"].shape == (2, 64)


def test_standard_input_and_a_workbook_go_through_the_commands(model_folder, tmp_path):
    out = tmp_path / "out.xlsx"
    lines = "my parcel box is late\n\n=invoice charge please\n"
    assert command("predict", model_folder, "-", "--out", out, stdin=lines).returncode == 0
    again = command("predict", model_folder, out, "--sheet", 1).stdout.splitlines()
    assert [line.split("\t")[0] for line in again[::2]] == ["delivery", "billing"]
    assert "abstains" in again[1] and again[2].endswith("\t=invoice charge please")


def test_a_folder_of_classes_and_a_messy_file_train_as_the_clean_file(train, tmp_path):
    rows = sorted(make_rows(60), key=lambda row: row[1])
    for n, (text, label) in enumerate(rows):
        (tmp_path / "texts" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / label / f"{n:02}.txt").write_text(text)
    cells = [
        f"{n + 1};{label.upper() if n == 7 else label} ;{text}"
        for n, (text, label) in enumerate(rows)
    ]
    (tmp_path / "messy.csv").write_text("\r\n".join(["Tickets;;", "", *cells, ";;"]), "utf-16")
    expected = train(rows, "clean", effort="quick").report["metrics"]
    for name in ("texts", "messy.csv"):
        model = train(tmp_path / name, f"from-{name}", effort="quick")
        assert (model.labels, model.report["metrics"]) == (
            ["account", "billing", "delivery"],
            expected,
        )
        assert same_weights(tmp_path / "clean", tmp_path / f"from-{name}")
