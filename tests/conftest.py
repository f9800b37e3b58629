import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from drawings import write_checkpoint, write_classes
from helpers import VOCABULARY, make_rows, write_csv
from hypothesis import settings
from playwright.sync_api import sync_playwright

import headwise

gc.set_threshold(50_000, 20, 20)  # as the command does
if "PYTEST_XDIST_WORKER" in os.environ:  # workers, and the commands they start, share the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    slow = Path(__file__).with_name("slow.txt").read_text("utf-8").splitlines()
    for item in items:
        if item.name in slow:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def public_data():
    if "HEADWISE_DATA" not in os.environ:
        pytest.skip("set HEADWISE_DATA to the folder of the public data sets")
    return Path(os.environ["HEADWISE_DATA"])


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A two-layer BERT with random weights and only a vocab.txt."""
    folder = tmp_path_factory.mktemp("bases") / "small-bert"
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "tickets.csv", make_rows(600))


@pytest.fixture
def train(base, tickets, tmp_path, request):
    """`headwise.train` with small, fast defaults. A module may set `AUDITS = False`."""

    def run(data=tickets, out="model", **settings):
        defaults = {"base": base, "epochs": 1, "device": "cpu"}
        defaults["no_report"] = not getattr(request.module, "AUDITS", True)
        return headwise.train(data, tmp_path / out, **(defaults | settings))

    return run


@pytest.fixture(scope="session")
def model_folder(base, tickets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    headwise.train(
        tickets, folder, base=base, epochs=2, learning_rate=2e-3, device="cpu", unfamiliar_share=0
    )
    return folder


@pytest.fixture(scope="session")
def shrunk_folder(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shrunk") / "small"
    headwise.shrink(model_folder, folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data") / "photos", 150)


@pytest.fixture(scope="session")
def image_model(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "shapes"
    write_checkpoint(base := folder.with_name("vit"), "ViT")
    headwise.train(photos, folder, base=base, epochs=3, learning_rate=2e-3, device="cpu")
    return folder


@pytest.fixture
def open_report(browser):
    def visit(path):
        page, events = browser.new_page(offline=True, viewport={"width": 1400, "height": 900}), []
        page.on("request", lambda request: events.append(request.url))
        for kind in ("pageerror", "console"):
            page.on(kind, lambda problem: events.append(str(problem)))
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        return page

    return visit
