import itertools
import json
import random

import numpy as np
import pytest
from helpers import FILLER, command, json_lines
from hypothesis import given
from hypothesis import strategies as st

import headwise
from headwise import InputError
from headwise.data.augmenting import with_copies
from headwise.data.examples import Examples, labelled
from headwise.data.reading import read_tables
from headwise.data.spans import Span, bio_tags
from headwise.data.table import from_object
from headwise.data.texts import from_words, units
from headwise.data.tokenizing import Framing
from headwise.data.tokens import Runs
from headwise.hub import open_checkpoint
from headwise.runtime.codecs import codec_for
from headwise.runtime.codecs.viterbi import best_paths
from headwise.runtime.folder import Card

NAMES = {"Anna": "PER", "Anna Maria": "PER", "张三": "PER", "New York": "LOC", "北京": "LOC"}
AWKWARD = st.text("ab 北京é\u0301🙂👩\u200d💻\u200b\ufeff\n.İﬁ", max_size=60)
CODEC = codec_for(Card(task="tag", labels=["A", "B"]))


def span_rows(count, seed=0, names=NAMES):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        text, spans = "", []
        for name in rng.choices(list(names), k=2):
            before = "".join(rng.choices("我在吃饭了", k=4))
            text += " ".join(["", *rng.choices(FILLER, k=4), ""]) if name.isascii() else before
            spans.append({"start": len(text), "end": len(text + name), "label": names[name]})
            text += name
        rows.append({"text": text, "spans": spans})
    return rows


def found(result):
    return [
        (span["start"], span["end"], span["label"], span["text"]) for span in result["prediction"]
    ]


@pytest.fixture(scope="module")
def tagger(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger") / "model"
    report = headwise.train(
        span_rows(600), folder, base=base, learning_rate=3e-3, max_length=32
    ).report
    assert report["metrics"]["entity_f1"] > 0.95 and report["tag_scheme"] == "spans"
    return folder


def test_offsets_are_characters_of_the_users_own_text(tagger):
    text = "👩‍💻 he\u0301lp  ANNA maria today\n我在北京吃饭"
    (result,) = headwise.load(tagger).predict(text)
    assert found(result)[-2:] == [(11, 21, "PER", "ANNA maria"), (30, 32, "LOC", "北京")]


def test_the_entity_at_token_5000_is_found(tagger):
    filler = " ".join(random.Random(0).choices(FILLER, k=5000))
    (result,) = headwise.load(tagger).predict(f"{filler} New York {filler[:500]}")
    assert (len(filler) + 1, len(filler) + 9, "LOC", "New York") in found(result)
    assert len(found(result)) < 5


def test_each_given_word_gets_one_tag(tagger):
    rows = [
        ["\u200b", "help", "New", "\ufeff", "York", "", "it", "now"],
        ["\u200b"],
        [],
        ["北", "京"],
    ]
    results = headwise.load(tagger).predict(rows)
    assert [len(result["tags"]) for result in results] == [8, 1, 0, 2]
    assert results[0]["tags"][:5] == ["O", "O", "B-LOC", "I-LOC", "I-LOC"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_written_spans_read_back_as_labels(tagger, tmp_path, suffix):
    model, out = headwise.load(tagger), tmp_path / f"out.{suffix}"
    model.predict_to(["help", *(row["text"] for row in span_rows(20, seed=1))], out)
    assert model.evaluate(out, label="prediction")["metrics"]["entity_f1"] == 1


def test_conll_named_txt_goes_through_the_commands(base, tmp_path):
    sentences = []
    for row in span_rows(120):
        bounds = units(row["text"])
        tags = bio_tags([Span(**span) for span in row["spans"]], bounds)
        sentences.append(
            "".join(f"{row['text'][a:b]} {t}\n" for (a, b), t in zip(bounds, tags, strict=True))
        )
    data, model = tmp_path / "train.txt", tmp_path / "model"
    data.write_text("-DOCSTART- O\n\n" + "\t\n".join(sentences), encoding="utf-8")
    trained = command("train", data, "--out", model, "--base", base, "--effort", "quick")
    assert "entity F1" in trained.stdout and "BIO tags" in trained.stdout
    report = json.loads(command("evaluate", model, data, "--include-seen", "--json").stdout)
    assert report["rows"] == 120 and report["metrics"]["entity_f1"] > 0.9
    command("predict", model, data, "--out", tmp_path / "out.jsonl")
    lines = json_lines(tmp_path / "out.jsonl")
    assert all(len(line["tags"]) == len(line["tokens"]) for line in lines)
    assert np.mean([line["tags"] == line["input_tags"] for line in lines]) > 0.8
    assert command("predict", model, "--input", "我在吃饭北京吃饭").stdout.startswith("LOC: 北京\t")


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("BIO", "B-PER I-PER B-PER O B-LOC"),
        ("IOB1", "I-PER I-PER B-PER O I-LOC"),
        ("BIOES", "B-PER E-PER S-PER O S-LOC"),
        ("BIOES", "B-PER L-PER U-PER O U-LOC"),
    ],
)
def test_each_scheme_gives_the_same_spans(scheme, tags):
    table = from_object([{"tokens": ["Al", "Li", "Bo", "in", "Ur"], "tags": tags.split()}])
    rows = labelled([table], ["tokens"], ["tags"], "tag")
    assert rows.labels == [((0, 5, "PER"), (6, 8, "PER"), (12, 14, "LOC"))]
    assert rows.tag_scheme == scheme


def test_ends_that_are_included_are_refused():
    rows = [{"text": f"Anna {n}", "spans": [[0, 3, "PER"]]} for n in range(30)]
    with pytest.raises(InputError, match="one character before"):
        headwise.train(rows, arch="tiny")


def test_only_an_exact_span_is_right():
    truth = [(Span(0, 5, "A"), Span(6, 8, "A"), Span(9, 12, "B"))]
    answers = [(Span(0, 5, "A"), Span(6, 7, "A"), Span(9, 12, "A"), Span(13, 14, "B"))]
    expected = {"entity_f1": 2 / 7, "precision": 1 / 4, "recall": 1 / 3}
    assert CODEC.metrics(truth, answers) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Anna", "spans": [[0, 9, "PER"]]}, "from 0 to 9 in a text of 4"),
        (
            {"text": "🙂 Anna x", "spans": [{"start": 3, "end": 7, "label": "P", "text": "Anna"}]},
            "are 'nna ', not 'Anna'.*an emoji as one",
        ),
        ({"text": "Anna", "spans": [{"start": 0, "end": 4}]}, "needs one label"),
        ({"tokens": ["a", "b"], "tags": ["O"]}, "2 words have 1 tags"),
        ({"tokens": ["a", "b"], "ner_tags": [0, 3]}, "names such as 'B-PER'"),
    ],
)
def test_bad_spans_name_their_row(row, message):
    with pytest.raises(InputError, match=f"data row 1.*{message}"):
        headwise.train([row], arch="tiny")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(0, 99))
def test_the_best_path_is_the_best_valid_one(lengths, seed):
    scores, texts = (
        np.random.default_rng(seed).normal(size=(sum(lengths), 5)),
        Runs(np.array(lengths)),
    )
    tags = best_paths(scores, texts)
    for start, length in zip(texts.starts, lengths, strict=True):
        valid = [
            path
            for path in itertools.product(range(5), repeat=length)
            if all(b % 2 or not b or a in (b, b - 1) for a, b in itertools.pairwise((0, *path)))
        ]
        best = max(valid, key=lambda path: sum(scores[start + n, t] for n, t in enumerate(path)))
        assert tuple(tags[start : start + length]) == best


@given(AWKWARD, st.data())
def test_spans_survive_the_way_to_tags_and_back(text, data):
    bounds, spans, done = units(text).tolist(), [], 0
    while done < len(bounds):
        first, done = done, min(done + data.draw(st.integers(1, 3)), len(bounds))
        if label := data.draw(st.sampled_from(["A", "B", ""])):
            spans.append(Span(bounds[first][0], bounds[done - 1][1], label))
    targets = CODEC.targets(Examples([text], [tuple(spans)], np.array([1]), 1))
    assert CODEC.answers(np.eye(5)[targets] * 9, [text]) == [tuple(spans)]


@given(st.lists(AWKWARD.map(lambda word: word[:3]), max_size=12), st.integers(0, 99))
def test_any_words_get_one_valid_tag_each(words, seed):
    text = from_words(words)
    logits = np.random.default_rng(seed).normal(size=(len(units(text)), 5))
    tags = CODEC.decode(logits, [text])[0]["tags"]
    assert [text[start:end] for start, end in text.bounds] == words and len(tags) == len(words)
    assert all(b[0] != "I" or a[2:] == b[2:] for a, b in itertools.pairwise(["O", *tags]))


@given(
    st.lists(st.sampled_from([*FILLER, "北", "\u200b", "boxs"]), max_size=80), st.integers(8, 30)
)
def test_each_unit_has_its_own_first_token_in_some_window(base, words, window):
    tokenizer = open_checkpoint(base).tokenizer(Framing(window, for_tagging=True))
    tokens = tokenizer.encode(["help", " ".join(words)])
    places, anchored = (array[1:] for array in tokens.anchor_places())
    kept = [word for word in words if word != "\u200b"]
    assert anchored.tolist() == [word != "\u200b" for word in words]
    assert tokens.ids[places[anchored]].tolist() == [tokenizer.encode([w]).ids[1] for w in kept]


def test_noisy_copies_keep_their_spans():
    rows = labelled([from_object(span_rows(50))], ["text"], ["spans"], "tag")
    copied = with_copies(rows, seed=0, keep_offsets=True)
    assert copied.texts[:50] == rows.texts != copied.texts[50:100]
    assert [units(t).tolist() for t in copied.texts] == [units(t).tolist() for t in rows.texts] * 3


def test_training_goes_on_with_a_new_type_and_keeps_the_others(tagger, tmp_path):
    rows = span_rows(450, seed=2, names={"parcel": "THING", "Anna": "PER"})
    model = headwise.train(rows, tmp_path / "more", base=tagger)
    (result,) = model.predict("help it now today New York why is my parcel")
    assert [span[2] for span in found(result)] == ["LOC", "THING"]


def test_wnut17_reads_as_published(public_data):
    rows = labelled(
        read_tables(public_data / "wnut17" / "train.conll.gz"), ["tokens"], ["tags"], "tag"
    )
    assert (len(rows), rows.name_counts.total(), len(rows.name_counts)) == (3394, 1975, 6)
