import json

import pytest
from helpers import command, make_rows, weights_of, write_csv

import headwise
from headwise import InputError
from headwise.data.scripts import foreign_script, readable_scripts
from headwise.hub import open_checkpoint
from headwise.recipe import alignment

SCRIPTS = {"Arabic": "أين طلبي؟", "Cyrillic": "Где мой заказ?", "Hangul": "주문이 안 왔어요"}


@pytest.mark.hub
@pytest.mark.parametrize("name", ["english", "FacebookAI/roberta-base", "multilingual"])
def test_an_alphabet_in_the_vocabulary_is_not_a_script_that_it_reads(name):
    readable = readable_scripts(open_checkpoint(name).tokenizer())
    for script, text in (SCRIPTS | {"Chinese": "我的iPhone坏了"}).items():
        assert foreign_script(text, readable) == (None if name == "multilingual" else script)
    for text in ("Café ＦＵＬＬ 😀", "An order from 北京 is late", "π", "12345"):
        assert foreign_script(text, readable) is None


def test_an_unread_script_abstains_and_says_why(model_folder, capsys):
    results = headwise.load(model_folder).predict([*SCRIPTS.values(), "my parcel is late"])
    assert [row["abstain_reason"] for row in results] == [*["unknown_script"] * 3, None]
    assert all(row["prediction"] for row in results)
    assert "cannot read Arabic or Cyrillic or Hangul script" in capsys.readouterr().err


def test_a_script_that_trained_the_model_is_read(train):
    rows = [*make_rows(500), *((f"где заказ {n}", "delivery") for n in range(10))]
    model = train(rows, base=None, arch="tiny", unfamiliar_share=0, no_report=True)
    assert [r["abstain"] for r in model.predict([SCRIPTS["Cyrillic"], SCRIPTS["Arabic"]])] == [
        False,
        True,
    ]


def test_each_group_is_scored_with_its_coverage(model_folder, tmp_path):
    english = [(*row, "en") for row in make_rows(40, seed=5)]
    arabic = [(f"{SCRIPTS['Arabic']} {n}", label, "ar") for n, (_, label, _) in enumerate(english)]
    rows, header = [("", "billing", "en"), *arabic[:30], *english], ("text", "label", "language")
    data = write_csv(tmp_path / "all.csv", rows, header)
    report = json.loads(command("evaluate", model_folder, data, "--by=language", "--json").stdout)
    (ar, en), model = report["groups"], headwise.load(model_folder)
    assert (ar["group"], ar["rows"], ar["abstained"], ar["tokenizer"]["unknown"]) == (
        "ar",
        30,
        1,
        1,
    )
    alone = write_csv(tmp_path / "en.csv", english, header)
    assert en["metrics"] == model.evaluate(alone)["metrics"] and en["tokenizer"]["unknown"] == 0
    assert [g["rows"] for g in model.evaluate([data, alone], by="file")["groups"]] == [70, 40]
    assert "unknown words" in command("evaluate", model_folder, data, "--by=language").stdout
    with pytest.raises(InputError, match="no column 'lang'"):
        model.evaluate(data, by="lang")


def test_the_guard_takes_back_the_fine_tuning_that_breaks_alignment(train, tmp_path, monkeypatch):
    # For this vocabulary, a translation is a text with the same keyword.
    words = ["invoice", "refund", "parcel", "courier", "password", "login"]
    sentences = {"en": [f"my {w}" for w in words], "xx": [f"anna {w} paris" for w in words]}
    monkeypatch.setattr(alignment, "everyday_sentences", lambda: sentences)
    train(out="frozen", effort="quick", no_report=True)
    recipe = {"keep_alignment": True, "learning_rate": 1e-3, "epochs": 2, "head_c": 1e-3}
    monkeypatch.setattr(alignment, "MOST_LOST", 9)
    free = train(out="free", **recipe).report
    assert free["alignment"]["fine_tuning_kept"] == 1
    assert "alignment" in [finding["kind"] for finding in free["findings"]]
    table = "embeddings.tokens.weight"
    assert weights_of(tmp_path / "free")[table].equal(weights_of(tmp_path / "frozen")[table])

    def by_distance(model, base):
        name, start = "stack.blocks.0.feed_forward.up.weight", weights_of(tmp_path / "frozen")
        whole = (weights_of(tmp_path / "free")[name] - start[name]).norm()
        return {"xx": 1 - float((model.get_parameter(name).detach() - start[name]).norm() / whole)}

    monkeypatch.setattr(alignment, "alignment_of", by_distance)
    monkeypatch.setattr(alignment, "MOST_LOST", 0.6)
    held = train(out="held", no_report=True, **recipe).report["alignment"]
    assert held["fine_tuning_kept"] == 0.5 and held["after"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.hub
def test_multilingual_learns_in_english_and_answers_in_chinese(tmp_path):
    things = ["meal", "room", "film", "book", "trip", "hotel", "song", "phone"]
    words = {"good": ("wonderful", "excellent"), "bad": ("awful", "terrible")}
    rows = [(f"The {t} was {w}", label) for t in things for label in words for w in words[label]]
    sides = {"validation": rows[:8], "test": rows[8:12], "epochs": 1, "no_report": True}
    model = headwise.train(rows[12:], base="multilingual", device="cpu", **sides)
    measured = model.report["alignment"]
    assert measured["guarded"] and measured["after"] >= measured["before"] - 0.03 > 0.8
    results = model.predict(["这家餐厅非常好", "Der Service war schrecklich"])
    assert [row["prediction"] for row in results] == ["good", "bad"]
