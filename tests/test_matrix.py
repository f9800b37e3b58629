"""Every command on every kind of model. The table in the docs is both the expectation and, with
HEADWISE_WRITE_MATRIX=1, the result."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from drawings import drawing, encoded, write_classes, write_clip
from helpers import make_rows, write_csv
from servers import started

import headwise
from headwise.cli import main
from headwise.cli.commands import COMMANDS

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
TABLE = re.compile(r"(?m)^\| Command .*\n(\|.*\n)+")
BRIEF, CONTRASTIVE = "--epochs 0.1 --no-report", "--epochs 0.1 --objective contrastive"
TRACED = ("shrink", "export pt2")  # these take seconds for each kind
USES = {
    "predict": "predict {model} {data} --out {out}.jsonl",
    "evaluate": "evaluate {model} {data}",
    "compare": "compare {model} {model} {data}",
    "audit": "audit {data} --model {model} --base {base}",
    "explain": "explain {model} {data} --rows 1",
    "embed": "embed {model} {data} --out {out}.npy {one}",
    "generate": "generate {model} {data} --max-new-tokens 2",
    "shrink": "shrink {model} --out {out}",
    "export pt2": "export {model} --format pt2 --out {out}",
    "export huggingface": "export {model} --format huggingface --out {out}",
    "inspect": "inspect {model} {length}",
    "deploy": "deploy {model} --out {out}",
    "train --base": "train {labelled} --base {model} --out {out} " + BRIEF,
    "topics --base": "topics {texts} --base {model} --out {out} --topics 2",
    "pretrain --base": "pretrain {learned} --base {model} --out {out} " + CONTRASTIVE,
}


def tables(rows):
    """For each kind: its header, its rows, and what else it is trained with."""
    texts = [text for text, _ in rows]
    pairs = [
        (a, b, "same" if x == y else "other")
        for (a, x), (b, y) in zip(rows, rows[::-1], strict=True)
    ]
    spans = [(t, json.dumps([{"start": 0, "end": t.index(" "), "label": y}])) for t, y in rows]
    reversed_ = [(text, " ".join(text.split()[::-1])) for text in texts]
    return {
        "Classes": (("text", "label"), rows, {}),
        "Several labels": (
            ("text", "label"),
            [(t, y + "|long" * (len(t) > 45)) for t, y in rows],
            {},
        ),
        "Numbers": (("text", "score"), [(text, len(text) / 7) for text in texts], {}),
        "Pairs": (("text", "text_pair", "label"), pairs, {}),
        "Tags": (("text", "spans"), spans, {}),
        "Translation": (("source", "target"), reversed_, {"task": "translate"}),
        "Causal": (("text",), [(text,) for text in texts], {"objective": "causal"}),
        "Embeddings": (("source", "target"), reversed_, {"objective": "contrastive"}),
        "Topics": (("text", "label"), [(text, len(text) % 2) for text in texts], {"topics": 2}),
    }


@pytest.fixture(scope="module")
def kinds(base, tmp_path_factory):
    """Each one's model, and rows that it has not seen."""
    folder, rows, made = tmp_path_factory.mktemp("kinds"), make_rows(100), {}
    (arch := folder / "arch.toml").write_text('preset = "original"\nwidth = 16\nlayers = 1')
    small = {"epochs": 0.2, "holdout": 0.3, "arch": arch, "vocab_size": 300}
    fresh = tables(rows[60:])
    for n, (kind, (header, own, how)) in enumerate(tables(rows[:60]).items()):
        data, out = write_csv(folder / f"{n}.csv", own, header), folder / str(n)
        if "topics" in how:
            headwise.topics(data, out, base=base, **how)
        elif "objective" in how:
            headwise.pretrain(data, out, max_length=32, **small | how)
        else:
            start = small if how else small | {"arch": None, "base": base}
            headwise.train(data, out, no_report=True, **start | how)
        made[kind] = out, write_csv(folder / f"{n}-new.csv", fresh[kind][1], header)
    photos, new = write_classes(folder / "photos", 15), write_classes(folder / "new", 15, 100)
    arch.write_text('preset = "vit"\nwidth = 16\nlayers = 1')
    headwise.train(photos, folder / "images", no_report=True, image_size=16, **small)
    clip = {"base": write_clip(folder / "clip"), "objective": "contrastive", "epochs": 0.2}
    headwise.pretrain(photos, folder / "dual", **clip)
    return made | {"Images": (folder / "images", new), "Images and text": (folder / "dual", new)}


def outcome(args, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["headwise", *args])
    with pytest.raises(SystemExit) as stop:
        main()
    messages = capsys.readouterr().err.splitlines()
    assert stop.value.code in (0, 2), (args, messages)
    if stop.value.code:
        assert re.fullmatch(r"Error: .{20,}[.]", messages[-1]), (args, messages)
    return "no" if stop.value.code else "yes"


@pytest.mark.parametrize("skipped", [(), TRACED], ids=["whole", "untraced"])
def test_each_command_works_on_each_kind_or_says_why_not(
    skipped, kinds, base, tmp_path, monkeypatch, capsys
):
    named = {command.__name__ for group in COMMANDS.values() for command in group}
    assert {use.split()[0] for use in USES} | {"serve"} == named
    uses = {name: use for name, use in USES.items() if name not in skipped}
    table, texts = [["Command", *(f"`{use}`" for use in (*uses, "serve"))]], kinds["Classes"][1]
    with started(*(model for model, _ in kinds.values())) as client:
        for kind, (model, data) in kinds.items():
            images, labelled = (
                kind.startswith("Images"),
                kind not in ("Causal", "Embeddings", "Translation"),
            )
            places = {
                "model": model,
                "data": data,
                "base": model if images else base,
                "texts": texts,
                "labelled": f"{data if labelled else texts} --holdout 0.4",
                "learned": data if images else texts,
                "length": "" if images else "--length 8",
                "one": {"Pairs": "--text text", "Embeddings": "--text source"}.get(kind, ""),
            }
            cells = [kind]
            for use in uses.values():
                args = use.format(**places, out=tmp_path / f"{len(table)}-{len(cells)}").split()
                cells.append(outcome(args, monkeypatch, capsys))
            text = {"text": "late", "text_pair": "box"} if kind == "Pairs" else "late"
            body = encoded(drawing("bar", 0)) if images else {"inputs": text}
            form = {"Content-Type": "image/png" if images else "application/json"}
            assert client.call(f"/models/{model.name}/", body, **form).status == 200
            table.append([*cells, "yes"])
    header, *rows = zip(*table, strict=True)
    lines = [f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows)]
    if "HEADWISE_WRITE_MATRIX" in os.environ and not skipped:
        PAGE.write_text(TABLE.sub(lambda _: "".join(lines), PAGE.read_text("utf-8")), "utf-8")
    stated = TABLE.search(PAGE.read_text("utf-8"))[0].splitlines(keepends=True)
    assert [line for line in stated if line.split("|")[1].strip(" `") not in skipped] == lines
