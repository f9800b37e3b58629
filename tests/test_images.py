import base64
import io
import json
import shutil

import numpy as np
import pytest
from drawings import SHAPES, drawing, encoded, write_classes
from helpers import NO_TORCH, command, json_lines, same_weights, write_csv
from huggingface_hub import InferenceClient
from PIL import Image, ImageEnhance
from servers import started

import headwise
from headwise import InputError
from headwise.report.costs import cost_lines
from headwise.training.loop import Loop


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data") / "later", 20, first=500)


@pytest.fixture(scope="module")
def small(image_model, tmp_path_factory):
    headwise.shrink(image_model, folder := tmp_path_factory.mktemp("shrunk") / "small")
    return folder


def test_a_model_learns_and_knows_its_images_by_content(image_model, photos, later, tmp_path):
    model = headwise.load(image_model)
    score = model.evaluate(later, train=photos)
    assert score["metrics"]["accuracy"] > 0.9
    assert score["seen_rows"] == 0  # though the names are like those that trained it
    assert score["baselines"]["pixels"]["accuracy"] > 0.5
    renamed = shutil.copytree(later, tmp_path / "mixed")
    for n, file in enumerate(sorted(photos.glob("bar/*"))[:10]):
        shutil.copy(file, renamed / "bar" / f"new{n}.png")
    assert model.evaluate(renamed)["seen_rows"] >= 7
    assert ".png" not in (image_model / "headwise.json").read_text()


def test_every_way_to_give_an_image_agrees(image_model, later):
    model, file = headwise.load(image_model), later / "bar" / "500.png"
    (expected,) = model.predict(file)
    assert expected["prediction"] == "bar"
    for given in (
        str(file),
        [str(file)],
        [file],
        Image.open(file),
        file.read_bytes(),
        str(later),
        np.array(Image.open(file)),
        io.BytesIO(file.read_bytes()),
    ):
        assert model.predict(given)[0]["scores"] == pytest.approx(expected["scores"], abs=1e-5)


def test_an_unreadable_image_keeps_its_row_and_gets_no_answer(image_model, later, tmp_path, capsys):
    rows = [[later / "bar" / "500.png"], ["gone.png"], [later / "post" / "500.png"]]
    table, model = write_csv(tmp_path / "a.csv", rows, ["path"]), headwise.load(image_model)
    for suffix in ("jsonl", "csv", "parquet", "xlsx"):
        assert model.predict_to(table, tmp_path / f"out.{suffix}") == 3
    lines = json_lines(tmp_path / "out.jsonl")
    assert [line["prediction"] for line in lines] == ["bar", None, "post"]
    assert lines[1]["abstain_reason"] == "unreadable"
    assert "'gone.png' (data row 2): there is no such file" in capsys.readouterr().err


def test_text_and_images_are_not_mistaken_for_each_other(
    image_model, model_folder, photos, tickets, base, tmp_path
):
    for attempt, cause in (
        (lambda: headwise.load(model_folder).predict(photos), "holds images"),
        (lambda: headwise.load(image_model).predict(["my parcel"]), "Cannot read the image"),
        (lambda: headwise.train(photos, base=base), "reads text"),
        (lambda: headwise.train(tickets, base=image_model), "reads images"),
        (lambda: headwise.train(tickets, arch="swin"), "is for images"),
        (lambda: headwise.train(photos, arch="vit+rope"), "only full attention"),
        (lambda: headwise.train(photos, arch="vit", window_size=3), "Only Swin"),
    ):
        with pytest.raises(InputError, match=cause):
            attempt()


@pytest.mark.parametrize("sizes", [{"arch": "vit"}, {"arch": "swin", "window_size": 3}])
def test_the_presets_learn_from_scratch(sizes, photos, tmp_path):
    settings = {"epochs": 4, "image_size": 16, "patch_size": 4, "no_report": True}
    model = headwise.train(photos, tmp_path / "m", device="cpu", **sizes, **settings)
    assert model.report["metrics"]["accuracy"] > 0.8
    image = json.loads((tmp_path / "m" / "headwise.json").read_text())["parts"]["classifier"]
    assert image["spec"]["encoder"]["image"]["patch"] == 4


def test_inspect_counts_a_swin():
    report = headwise.inspect(arch="swin")
    assert report["lengths"][0]["flops"]["attention"] > 0
    assert "windows of 4, in stages of 2 + 2 + 2" in "".join(cost_lines(report))


def test_a_resumed_run_draws_the_same_augmentation(image_model, photos, tmp_path, monkeypatch):
    settings = {"base": image_model.with_name("vit"), "epochs": 1, "learning_rate": 2e-3}
    settings |= {"augment": True, "no_report": True, "checkpoint_seconds": 0, "device": "cpu"}
    headwise.train(photos, tmp_path / "whole", **settings)
    step = Loop._step

    def failing(loop, rows):
        if loop.state.step == 5:
            raise KeyboardInterrupt
        step(loop, rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_step", failing)
        headwise.train(photos, tmp_path / "cut", **settings)
    headwise.train(photos, tmp_path / "cut", resume=True, **settings)
    assert same_weights(tmp_path / "whole", tmp_path / "cut")


def test_a_table_of_paths_can_hold_numbers(image_model, photos, tmp_path):
    rows = [(f, SHAPES.index(f.parent.name) + n / 1000) for n, f in enumerate(photos.glob("*/*"))]
    table = write_csv(tmp_path / "a.csv", rows, ("photo", "score"))
    report = headwise.train(table, base=image_model, effort="quick").report
    assert report["task"] == "regress"
    assert report["metrics"]["spearman"] > 0.6


def test_the_audit_finds_what_was_planted(image_model, later, tmp_path, browser):
    data, out = write_classes(tmp_path / "data", 40, first=200), tmp_path / "audit"
    test = shutil.copytree(later, tmp_path / "test")
    clean = headwise.audit(data, test=test, base=image_model)
    assert "size" not in {finding.get("feature") for finding in clean["findings"]}
    assert "leakage" not in {finding["kind"] for finding in clean["findings"]}
    drawing("disc", 203, (90, 90)).save(test / "bar" / "000.jpg")
    for file in data.glob("bar/*"):
        ImageEnhance.Brightness(Image.open(file)).enhance(0.4).save(file)
    drawing("disc", 900).save(data / "bar" / "000 <b>.png")
    for file in data.glob("post/*"):
        image = Image.open(file).resize((80, 80))
        image.paste("red", (0, 0, 8, 8))
        image.save(file)
    found = headwise.audit(data, test=test, base=image_model, model=image_model, out=out)
    first_rows = {finding["kind"]: finding["rows"][:1] for finding in found["findings"]}
    assert first_rows["leakage"] == first_rows["label_error"] == [0]
    shortcuts = [f for f in found["findings"] if f["kind"] == "shortcut"]
    labels = {finding["feature"]: finding["evidence"]["label"] for finding in shortcuts}
    assert labels["size"] == labels["a spot at the top left"] == "post"
    assert {"brightness", "colourfulness"} <= labels.keys()
    assert labels["colourfulness"] == "bar"
    assert headwise.load(image_model).evaluate(out / "corrections.csv")["scored_rows"] == 121
    page = browser.new_page()
    page.goto((out / "report.html").as_uri())
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) > 30
    assert all(widths)
    assert not page.query_selector("td b")


def test_the_search_prunes_a_vit_within_its_guard(image_model, photos, later, tmp_path):
    model = headwise.shrink(
        image_model, tmp_path / "s", data=later, validation=photos, time_limit="25s", max_drop=5
    )
    assert model.report["candidates"][0]["agreement"] > 0.95
    assert model.evaluate(later, include_seen=True)["metrics"]["accuracy"] > 0.85


def test_a_shrunk_model_needs_no_torch(small, image_model, later):
    done = command("predict", small, *sorted(later.glob("*/*")), "--json", prelude=NO_TORCH)
    exact = headwise.load(image_model).predict(later)
    for ours, theirs in zip(json.loads(done.stdout)["predictions"], exact, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=0.15)


def test_the_server_takes_uploads(small, later, browser):
    file = later / "disc" / "500.png"
    content, expected = file.read_bytes(), headwise.load(small).predict(file)[0]["scores"]
    part = b'--x\r\nContent-Disposition: form-data; name="f"; filename="a.png"\r\n\r\n%b\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    limits = "--max-body", 500, "--max-upload", 30_000
    with started(small, *limits, prelude=NO_TORCH) as server:
        replies = [
            server.call("/predict", content).body,
            server.call("/", {"inputs": base64.b64encode(content).decode()}).body,
            *server.call("/predict", part % content * 2 + b"--x--", **form).body,
            [vars(e) for e in InferenceClient(server.url).image_classification(content)],
        ]
        assert len(replies) == 5
        for reply in replies:
            assert {e["label"]: e["score"] for e in reply} == pytest.approx(expected, abs=1e-5)
        for body, status in (
            ({"inputs": str(file)}, 422),
            (content[:200], 422),
            (encoded(Image.new("1", (10_000, 9_000))), 422),
            (bytes(40_000), 413),
        ):
            assert server.call("/predict", body).status == status
        assert server.call("/v1/embeddings", {"input": "a"}).status == 424
        page = browser.new_page()
        page.goto(server.url)
        page.set_input_files("input[type=file]", file)
        page.click("button")
        assert page.inner_text("#answer b") == "disc"
