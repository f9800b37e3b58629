"""Every preset through the commands. WRITE_DOCS=1 rewrites the table in the docs from this."""

import json
import os
import re
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TEXTS, command, make_rows, weights_of

import headwise
from headwise import InputError
from headwise.spec.architecture import VARIANTS, from_scratch

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "variants.md"
LONG = " ".join(text for text, _ in make_rows(20))


def outcome(attempt):
    try:
        attempt()
    except InputError:
        return "refused"
    return "yes"


@pytest.mark.parametrize("preset", VARIANTS)
def test_a_preset_trains_saves_loads_and_exports(preset, train, tmp_path):
    arch = tmp_path / "arch.toml"
    arch.write_text(f'preset = "{preset}"\nwidth = 32\nlayers = {1 + (preset == "hierarchical")}')
    rates = {"epochs": 5, "learning_rate": 0.01, "mixed_precision": "off"}
    model = train(base=None, arch=arch, no_report=True, unfamiliar_share=0, **rates)
    assert model.report["metrics"]["accuracy"] > 0.7
    folder, texts = tmp_path / "model", [*TEXTS, LONG]
    expected = model.logits(texts)
    assert headwise.load(folder).logits(texts) == pytest.approx(expected, abs=1e-5)

    headwise.export(folder, tmp_path / "onnx", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    for count in (1, len(texts)):
        tokens = model.tokenizer.encode(texts[:count])
        mask = np.arange(tokens.lengths.max()) < tokens.lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = tokens.ids
        (logits,) = session.run(["logits"], {"input_ids": ids, "attention_mask": mask * 1})
        assert logits == pytest.approx(expected[:count], abs=1e-3)
    if preset in ("longformer", "performer"):
        headwise.export(folder, tmp_path / "pt2", format="pt2")
        program = torch.export.load(tmp_path / "pt2" / "model.pt2").module()
        for rows, length in ((slice(None), None), (slice(2), 6)):
            given = {"input_ids": ids[rows, :length], "attention_mask": mask[rows, :length] * 1}
            (wanted,) = session.run(["logits"], given)
            got = program(**{name: torch.from_numpy(array) for name, array in given.items()})[1]
            assert got.detach().numpy() == pytest.approx(wanted, abs=1e-3)
    if preset in ("longformer", "linformer", "xl", "switch"):
        small = headwise.shrink(folder, tmp_path / "small").logits(texts)
        assert np.abs(small - expected).max() < 0.15 * np.abs(expected).max()

    jobs = [
        outcome(lambda s=s: from_scratch(preset, s, 99, 64))
        for s in ("masked", "causal", "encoder-decoder")
    ]
    row, page = f"| `{preset}` | yes | yes | {' | '.join(jobs)} |", PAGE.read_text("utf-8")
    if "WRITE_DOCS" in os.environ:
        page = re.sub(rf"\| `{preset}` \| yes .*\n", "", page)
        PAGE.write_text(
            page := page.replace("\n<!-- end of table", f"{row}\n\n<!-- end of table"), "utf-8"
        )
    assert row in page


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht = 3", "unknown key 'widht'"),
        ("heads = 5", "5 heads do not divide"),
        ('mixer = "magic"', "mixer.*'magic'"),
        ('mixer = { kind = "local", radius = 0 }', "radius.*greater than 0"),
        ('preset = "albert+hierarchical"', "share their weights cannot differ"),
        ('preset = "hierarchical"\nlayers = 1', "the pattern has 2 layers"),
        ('ffn = { kind = "custom", name = "absent" }', "HEADWISE_PLUGINS"),
        ("decoder_layers = 2", "no decoder"),
        ("norm_eps = -1.0", "norm_eps.*greater than 0"),
        ("width = 1000000", "too many for the memory"),
        ("width = ", "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(text, message, train, tmp_path):
    (tmp_path / "arch.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        train(base=None, arch=tmp_path / "arch.toml")


def test_a_base_takes_local_attention_and_more_positions(train, base, tmp_path):
    plain = train(out="plain", effort="quick")
    longer = train(arch="local", max_length=1200, effort="quick")
    assert longer.logits(TEXTS) == pytest.approx(plain.logits(TEXTS), abs=1e-3)  # within the radius
    assert longer.tokenizer.encode(["my parcel " * 550]).lengths.tolist() == [1102]
    assert headwise.load(tmp_path / "model").predict("my parcel " * 550)[0]["confidence"] > 0
    table = weights_of(tmp_path / "model")["embeddings.positions.weight"]
    assert len(table) == 1200 and torch.equal(table[512:1024], table[:512])
    for arch, part in (("rope", "positions"), ("small", "width"), ("performer", "mixer")):
        with pytest.raises(InputError, match=f"changes the base's {part}"):
            train(out="other", arch=arch)


def test_a_users_own_modules_train_save_and_load(tickets, tmp_path, capsys):
    code, out = ROOT / "examples" / "own_parts.py", tmp_path / "model"
    runpy.run_path(str(code), run_name="__main__")
    assert "change nothing" in capsys.readouterr().out
    model = headwise.train(tickets, out, arch=code.with_suffix(".toml"), epochs=2, no_report=True)
    assert model.report["metrics"]["accuracy"] > 0.9
    ask = ("predict", out, "--input", TEXTS[0], "--json")
    answer = json.loads(command(*ask, env={"HEADWISE_PLUGINS": str(code)}).stdout)["predictions"][0]
    assert answer["scores"] == pytest.approx(model.predict(TEXTS[0])[0]["scores"], abs=1e-5)
    without = command(*ask)
    assert without.returncode == 2 and "No mixer named 'sigmoid'" in without.stderr


def test_the_guided_page_runs():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "guide.md").read_text("utf-8"), re.S
    )
    exec("\n".join(blocks), names := {})
    assert len(blocks) > 4 and names["accuracy"] > 0.9


def test_inspect_counts_as_the_formulas_do(tmp_path):
    report = headwise.inspect(arch="tiny+alibi", lengths=[64, 256], plot=tmp_path / "p.png")
    counts, (short, long) = report["parameters"], report["lengths"]
    assert counts["attention"] == 2 * (4 * 128 * 128 + 4 * 128)
    assert counts["feed_forward"] == 2 * (2 * 128 * 512 + 512 + 128)
    assert long["flops"]["feed_forward"] == 2 * 256 * 2 * 2 * 128 * 512
    assert long["flops"]["attention"] == 2 * 256 * 2 * (4 * 128 * 128 + 2 * 256 * 128)
    assert long["activation_bytes"]["feed_forward"] == 4 * short["activation_bytes"]["feed_forward"]
    assert long["seconds"]["attention"] > 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="--overwrite"):
        headwise.inspect(arch="tiny", plot=tmp_path / "p.png")


def test_inspect_says_whether_plain_attention_is_enough(model_folder, tickets):
    result = command("inspect", model_folder, "--data", tickets, "--length", 16)
    assert "Plain attention is enough" in result.stdout and "feed-forward" in result.stdout
    data = headwise.inspect(model_folder, data={"text": [LONG * 5] * 9}, lengths=[8])["data"]
    assert not data["plain_attention_is_enough"]
    assert "reads 512" in data["advice"] and "--arch longformer" in data["advice"]
