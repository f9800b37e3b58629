"""Translation through the commands, on a made-up pair of languages."""

import gzip
import json
import random

import numpy as np
import pytest
import sacrebleu
import transformers
from helpers import NO_TORCH, command, json_lines, write_csv
from huggingface_hub import InferenceClient
from servers import started

import headwise
from headwise import GuardError, InputError
from headwise.data.batching import RowOrder
from headwise.data.sentences import sentences
from headwise.metrics.translation import translation_score

SLOTS = [
    {"Anna": "Anna", "Hund": "Dog", "Vater": "Father", "Kind": "Child", "Vogel": "Bird"},
    {"sieht": "sees", "sucht": "seeks", "mag": "likes", "malt": "paints", "kauft": "buys"},
    {"rote": "red", "alte": "old", "winzige": "tiny", "nasse": "wet", "schwere": "heavy"},
    {"Bücher": "books", "Steine": "stones", "Äpfel": "apples", "Boote": "boats", "Uhren": "clocks"},
    {"heute": "today", "oft": "often", "draußen": "outside", "wieder": "again", "nie": "never"},
]
RECIPE = {"task": "translate", "device": "cpu", "mixed_precision": "off", "dropout": 0}


def make_pairs(count):
    rng, pairs = random.Random(0), {}
    while len(pairs) < count:
        words = [rng.choice(list(slot.items())) for slot in SLOTS[: rng.choice([4, 5, 5])]]
        source, target = zip(*words, strict=True)
        pairs[" ".join(source) + "."] = " ".join([*target[:1], *target[4:], *target[1:4]]) + "."
    return list(pairs.items())


PAIRS = make_pairs(1000)
TRAIN, VALIDATION, TEST = PAIRS[:800], PAIRS[800:900], PAIRS[900:]


def aligned(folder, name, pairs):
    paths = [folder / f"{name}.{language}" for language in ("de", "en")]
    for path, lines in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return paths


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translation")
    (arch := folder / "arch.toml").write_text('preset = "original"\nwidth = 48\nlayers = 1')
    sides = {"validation": VALIDATION, "test": aligned(folder, "test", TEST)}
    data = aligned(folder, "train", TRAIN)
    headwise.train(data, folder / "model", arch=arch, epochs=8, **sides, **RECIPE)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return headwise.load(folder / "model")


def test_it_learns_and_reports_sacrebleus_own_score(folder, model):
    report = json.loads((folder / "model.run" / "report.json").read_text("utf-8"))
    assert report["metrics"]["bleu"] > 95 > 20 > report["baselines"]["copy"]["bleu"]
    assert (report["rows"], report["scored_on"]) == (800, "test_file")
    flawed = [(source, target.replace("often", "seldom")) for source, target in TEST]
    score = json.loads(
        command("evaluate", folder / "model", *aligned(folder, "b", flawed), "--json").stdout
    )
    sources, targets = map(list, zip(*flawed, strict=True))
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        expected, (low, high) = (
            metric.corpus_score(model.generate(sources), [targets]),
            score["intervals"][name],
        )
        assert (
            low < score["metrics"][name] == pytest.approx(expected.score) and expected.score < high
        )
        assert score["signatures"][name] == str(metric.get_signature())
    assert model.evaluate(TRAIN[:50] + TEST)["scored_rows"] == len(TEST)


def test_chinese_targets_are_scored_by_character():
    score = translation_score(["我们今天在北京吃饭。"] * 3, ["我们今天在北京喝茶。"] * 3)
    assert "tok:zh" in score["signatures"]["bleu"] and score["metrics"]["bleu"] > 50


def test_a_blank_line_stays_and_a_long_one_is_divided_at_sentences(folder, model, tmp_path):
    sources, targets = zip(*TRAIN[:150], strict=True)
    (path := tmp_path / "new.de").write_text(f"{sources[0]}\n\n{' '.join(sources)}\n  \n", "utf-8")
    assert command("generate", folder / "model", path, "--out", tmp_path / "new.en").returncode == 0
    expected = [targets[0], "", " ".join(model.generate(list(sources))), "", ""]
    assert (tmp_path / "new.en").read_text("utf-8").split("\n") == expected
    assert model.generate([f"{sources[0]}\n\n{sources[1]}"]) == [f"{targets[0]}\n\n{targets[1]}"]
    assert model.generate([sources[0].replace(" ", "\xa0 ")]) == [targets[0]]
    unbroken = model.encode(["Hund, " * 2000 + "x" * 3000])
    assert unbroken.lengths.max() <= 512
    assert "".join(map(model.tokenizer.decode, unbroken.rows())).count("Hund") == 2000
    with pytest.raises(InputError, match="--overwrite"):
        model.predict_to(path, tmp_path / "new.en")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Dr. A. Roth left. "Why?" She asked.', ["Dr. A. Roth left.", '"Why?"', "She asked."]),
        (
            "Am 3. Mai kostet es 2.50 Euro, z. B. hier",
            ["Am 3. Mai kostet es 2.50 Euro, z. B. hier"],
        ),
        ("他说：“好。”我们走吧！真的？", ["他说：“好。”", "我们走吧！", "真的？"]),
    ],
)
def test_sentences(text, expected):
    assert sentences(text)[::2] == expected


def test_predict_and_the_terminal_give_the_same(folder, model, tmp_path):
    table = write_csv(tmp_path / "rows.csv", [("7", TRAIN[0][0]), ("8", "")], ("id", "source"))
    model.predict_to(table, tmp_path / "out.jsonl")
    first, blank = json_lines(tmp_path / "out.jsonl")
    assert (first["id"], first["prediction"], first["abstain"]) == ("7", TRAIN[0][1], False)
    assert 0.5 < first["confidence"] <= 1 and (blank["prediction"], blank["abstain"]) == ("", True)
    pieces = list(model.write(TRAIN[0][0], beams=1))
    assert len(pieces) > 3 and "".join(pieces) == TRAIN[0][1]
    assert (
        command("generate", folder / "model", "--input", TRAIN[0][0]).stdout == TRAIN[0][1] + "\n"
    )
    assert not model.predict(TRAIN[0][0], max_new_tokens=2)[0]["complete"]


def test_int8_is_guarded_and_serves_without_torch(folder, model, tmp_path, monkeypatch):
    shrunk = headwise.shrink(folder / "model", tmp_path / "small", validation=VALIDATION)
    guard = shrunk.report["guard"]
    assert guard["guard_rows"] == 100 and abs(guard["drop"]) <= 1 and guard["agreement"] > 0.9
    (source, target), sources = TRAIN[0], [source for source, _ in TEST]
    with started(tmp_path / "small", prelude=NO_TORCH) as server:
        assert server.call("/generate", {"inputs": source}).body == {
            "generated_text": target,
            "complete": True,
        }
        client = InferenceClient(server.url)
        assert client.translation(source).translation_text == target
        assert client.text_generation(source, max_new_tokens=20) == target
        waiting = [server.send("/v1/models/small/predict", {"inputs": [s, ""]}) for s in sources]
        rows = [server.receive(each).body["predictions"] for each in waiting]
        assert [row[0]["prediction"] for row in rows] == shrunk.generate(sources)
        assert all(row[1]["abstain"] for row in rows)
        for parameters in ({"max_new_tokens": 9999}, {"top_p": 2}, {"typical_p": 0.5}):
            assert server.call("/generate", {"inputs": "a", "parameters": parameters}).status == 422
        assert server.call("/predict", {"inputs": "a"}).status == 424
        assert server.call("/info").body["models"][0]["task"] == "translate"
    monkeypatch.setattr("headwise.exporting.quantising._largest_sums", lambda w: w[:, 0] + 1e9)
    with pytest.raises(GuardError):
        headwise.shrink(folder / "model", tmp_path / "poor", validation=VALIDATION)
    assert not (tmp_path / "poor").exists()


def test_an_export_runs_as_marian_and_fine_tunes(folder, tmp_path):
    headwise.export(folder / "model", hub := tmp_path / "hub", format="huggingface")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(hub)
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub)
    (ids,) = theirs.generate(**tokenizer(TRAIN[0][0], return_tensors="pt"))
    assert type(theirs).__name__ == "MarianMTModel"
    assert tokenizer.decode(ids, skip_special_tokens=True).strip() == TRAIN[0][1]
    rows = [
        {"translation": {"text": s, "summary": " ".join(t.split()[-2:])}} for s, t in TRAIN[:300]
    ]
    tuned = headwise.train(
        rows, base=hub, learning_rate=0.005, holdout=0.2, no_report=True, **RECIPE
    )
    assert (tuned.report["label"], tuned.report["kept"]) == ("summary", "fine_tuned")
    assert tuned.report["metrics"]["chrf"] > 80


def test_a_continued_model_is_not_scored_on_rows_that_trained_its_base(folder):
    again = headwise.train(
        PAIRS, base=folder / "model", epochs=0.2, lora_rank=2, no_report=True, **RECIPE
    )
    assert again.report["scored_rows"] == again.report["training"]["validation_rows"] == 100


def test_the_report_shows_translations_and_attention(folder, browser):
    page = browser.new_page()
    page.goto((folder / "model.report.html").as_uri())
    assert page.locator(".translations h2").all_inner_texts() == [
        "Sample translations",
        "The worst translations",
    ]
    assert page.locator(".translations tr").count() == 32 and page.locator(".heat").count() == 3
    assert "tok:13a" in page.locator("header").inner_text()


def test_unequal_files_are_named(tmp_path):
    sources, targets = aligned(tmp_path, "train", TRAIN[:30])
    targets.write_text("one\n" * 29)
    with pytest.raises(InputError, match=r"train.de has 30 lines and .*train.en has 29"):
        headwise.train([sources, targets], **RECIPE)
    with pytest.raises(InputError, match="is one side"):
        headwise.train(sources, **RECIPE)
    with pytest.raises(InputError, match="--task translate"):
        headwise.train(TRAIN)
    with pytest.raises(InputError, match="--effort does not apply"):
        headwise.train(TRAIN, effort="thorough", **RECIPE)


def test_steps_have_equal_tokens_and_cover_each_row_once():
    lengths = np.random.default_rng(0).integers(2, 60, 500)
    order = RowOrder(lengths, None, 400, seed=0)
    steps = [order[n] for n in range(order.steps_per_epoch)]
    assert sorted(np.concatenate(steps)) == list(range(500))
    assert all(abs(lengths[rows].sum() - 400) < 70 for rows in steps)


def test_the_audit_finds_misaligned_copied_and_leaked_pairs(public_data):
    files = (public_data / "multi30k" / f"train.{side}.txt.gz" for side in ("de", "en"))
    sources, targets = (gzip.decompress(f.read_bytes()).decode().split("\n")[:8000] for f in files)

    def findings(targets, sources=sources, **more):
        found = headwise.audit({"de": sources, "en": targets}, task="translate", **more)["findings"]
        return {finding["kind"]: finding for finding in found if finding["severity"] != "info"}

    assert not findings(targets)
    planted, wrong, copied = list(targets), range(0, 8000, 25), range(7, 8000, 100)
    for n in wrong:
        planted[n] = targets[(n + 4000) % 8000]
    for n in copied:
        planted[n] = sources[n]
    found = findings(planted, test={"de": [sources[3], "Das ist neu."], "en": ["a", "b"]})
    hits = len({*found["misaligned"]["rows"]} & {*wrong})
    assert hits > 0.75 * len(wrong) and hits > 0.75 * len(
        {*found["misaligned"]["rows"]} - {*copied}
    )
    assert found["copied"]["rows"] == list(copied) and found["leakage"]["rows"] == [0]
    slipped = findings(targets[:6000] + targets[6001:] + targets[:1])["misaligned"]
    assert abs(slipped["evidence"]["run_from"] - 6000) < 15
    half = findings(targets[:500] + targets[501:1001], sources[:1000])["misaligned"]
    assert half["severity"] == "error" and abs(half["evidence"]["run_from"] - 500) < 30
    assert findings(targets[1:] + targets[:1])["misaligned"]["severity"] == "error"
