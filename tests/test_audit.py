"""Checks of the data, each on a fault that is planted for it."""

import json
import random
import string

import numpy as np
import pandas as pd
import pytest
from helpers import command, make_rows, prepare, write_csv
from hypothesis import given
from hypothesis import strategies as st
from test_tagging import span_rows
from test_tasks import pairs, priced, several_topics

import headwise
from headwise import InputError
from headwise.data.twins import families

SENTENCE = "The courier left my parcel outside in the rain again"
CHINESE = "外卖送得太慢了而且米饭都是凉的"


@pytest.fixture
def audit(base):
    def run(data, kind, **settings):
        findings = headwise.audit(data, **{"base": base} | settings)["findings"]
        return [finding for finding in findings if finding["kind"] == kind]

    return run


def unrelated(count, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(8 * count)]
    return [(" ".join(words[8 * n : 8 * n + 8]), "ab"[n % 2]) for n in range(count)]


@pytest.mark.parametrize(
    ("text", "other", "twins"),
    [
        (SENTENCE, SENTENCE.upper() + "!!", True),
        (SENTENCE, SENTENCE.replace("parcel", "pracel"), True),
        (SENTENCE, SENTENCE.replace("outside ", ""), True),
        (SENTENCE, SENTENCE.replace("left", "dropped"), False),
        (CHINESE, CHINESE.replace("了", "了，") + "啊", True),
        (CHINESE, CHINESE.replace("饭", "反"), True),
        ("很好吃", "很难吃", False),
        (
            "لم يصل طلبي حتى الآن وأريد استرداد المبلغ",
            "لم يصل طلبي حتى الان وأريد استرداد المبلغ",
            True,
        ),
        ("it works", "it never works", False),
        ("👍", "👎", False),
    ],
)
def test_small_edits_make_twins_and_paraphrases_do_not(text, other, twins):
    found = families([text, other, *(text for text, _ in unrelated(50))])
    assert (found[0] == found[1]) == twins and len({*found}) == 52 - twins


@given(st.lists(st.text("ab 北🙂.", max_size=30), min_size=1, max_size=12), st.randoms())
def test_twins_do_not_depend_on_the_order_of_rows(texts, rng):
    shuffled = rng.sample(texts, len(texts))
    assert dict(zip(texts, families(texts), strict=True)) == dict(
        zip(shuffled, families(shuffled), strict=True)
    )


def sides_of(dataset, values):
    return [
        {values[n - 1] for n in side.numbers}
        for side in (dataset.train, dataset.validation, dataset.test)
    ]


def test_the_split_keeps_near_twins_together():
    rows = unrelated(500)
    dataset = prepare(rows + [(f"{text[1:]} please", y) for text, y in rows])
    assert sum(map(len, sides_of(dataset, list(range(500)) * 2))) == 500


@pytest.mark.parametrize("count", [12, 600])
def test_rows_from_one_template_for_each_class_are_split_with_a_warning(train, count, capsys):
    topics = ("invoice charge refund", "parcel courier box")
    rows = [(f"please help with my {topics[n % 2]} number {n}", "ab"[n % 2]) for n in range(count)]
    assert train(rows, effort="quick").report["metrics"]["accuracy"] == 1
    assert "100% of the rows fill in a few templates" in capsys.readouterr().err


@pytest.mark.parametrize("groups", [6, 150])
def test_the_split_keeps_a_group_together(groups):
    frame = pd.DataFrame(unrelated(900), columns=["text", "queue"])
    frame["customer"] = [f"c{n // 2 % groups}" for n in range(900)]
    dataset = prepare(frame, group="customer")
    sides = (
        sides_of(dataset, frame["customer"])
        if dataset.test
        else [{*frame["customer"][held]} for _, held in dataset.folds]
    )
    assert all(sides) and sum(map(len, sides)) == groups


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%Y年%m月%d日"])
def test_the_latest_rows_are_held_out(form):
    frame = pd.DataFrame(unrelated(200), columns=["text", "label"])
    days = pd.date_range("2026-01-01", periods=200).to_series().sample(frac=1, random_state=0)
    frame["opened"] = days.dt.strftime(form).tolist()
    train, validation, test = sides_of(prepare(frame, time="opened"), days.tolist())
    assert max(train) < min(validation) <= max(validation) < min(test)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2026", "02/01/2026"], "day or the month first"),
        (["2026-01-02", "soon"], "row 2: 'soon'"),
    ],
)
def test_unclear_dates_are_refused(dates, message):
    with pytest.raises(InputError, match=message):
        prepare(
            pd.DataFrame(unrelated(40), columns=["text", "label"]).assign(at=dates * 20), time="at"
        )


def test_leaks_are_rows_of_the_test_file(audit):
    rows, test = unrelated(100), [("", "a"), *unrelated(30, seed=1)]
    test[9], test[4] = rows[7], (rows[3][0][:-1] + "!", "a")
    (finding,) = audit(rows, "leakage", test=test)
    assert (finding["rows"], finding["file"], finding["severity"]) == ([9, 4], "test", "error")
    assert not audit(rows, "leakage", test=unrelated(30, seed=1))


def test_duplicates_and_conflicts_name_their_rows(audit):
    rows = unrelated(60)
    rows += [rows[0], (rows[2][0].upper(), "b"), (rows[5][0] + " today", "b")]
    assert audit(rows, "duplicate")[0]["rows"] == [60, 61, 62]
    assert audit(rows, "conflict")[0]["rows"] == [2, 61]


@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        (make_rows, lambda label: "billing" if label != "billing" else "account"),
        (
            several_topics,
            lambda labels: "account" if "account" not in labels else "billing|delivery",
        ),
        (priced, lambda price: 80_000.5 if price < 70_000 else 50_000.5),
    ],
)
def test_wrong_labels_rank_first(audit, make, spoil):
    rows, wrong = make(900), {11, 205, 412, 703, 850}
    spoiled = [
        (text, spoil(label) if n in wrong else label) for n, (text, label) in enumerate(rows)
    ]
    (finding,) = audit(spoiled, "label_error")
    assert len(wrong & {*finding["rows"][:10]}) >= 4


def test_a_name_with_an_odd_type_is_suspect(audit):
    rows = span_rows(100)
    span = rows[17]["spans"][0]
    span["label"] = "PER" if span["label"] == "LOC" else "LOC"
    assert audit(rows, "label_error")[0]["rows"] == [17]


def test_the_sheet_can_be_corrected_and_trained_from(base, train, tmp_path):
    rows = make_rows(600)
    rows[40], rows[41] = (rows[40][0], "billing"), (f"={rows[41][0]}", rows[41][1])
    data, out = write_csv(tmp_path / "a.csv", rows, ("what", "queue")), tmp_path / "audit"
    headwise.audit(data, out=out, base=base)
    sheet = pd.read_csv(out / "corrections.csv")
    assert sheet.iloc[0][["data_row", "queue", "suggested_label"]].tolist() == [
        41,
        "billing",
        "delivery",
    ]
    assert sheet["what"].str.startswith("'=").sum() == 1
    sheet.loc[0, "queue"] = "delivery"
    sheet.to_csv(out / "corrections.csv", index=False)
    mended = prepare(out / "corrections.csv").files.data
    assert dict(zip(mended.texts, mended.labels, strict=True)) == dict(rows) | {
        rows[40][0]: "delivery"
    }
    with pytest.raises(InputError, match="may hold your corrections"):
        headwise.audit(data, out=out, base=base)
    with pytest.raises(InputError, match="holds the input"):
        headwise.audit(out / "corrections.csv", out=out, base=base, overwrite=True)


def test_length_is_a_shortcut(audit):
    rows = [
        (f"{text} " * (5 if label == "account" else 1), label) for text, label in make_rows(300)
    ]
    assert audit(rows, "shortcut")[0]["feature"] == "length"
    assert "length" not in [finding["feature"] for finding in audit(make_rows(300), "shortcut")]


def test_one_half_of_a_pair_is_a_shortcut(audit):
    features = [f["feature"] for f in audit(pairs(600, lambda first, second: second), "shortcut")]
    assert "text_pair" in features and "text" not in features
    fair = audit(pairs(600, lambda first, second: str(first == second)), "shortcut")
    assert not {"text", "text_pair"} & {finding["feature"] for finding in fair}


@pytest.mark.hub
def test_a_signature_is_a_fault_that_the_model_leans_on_and_a_meaningful_word_is_not(
    public_data, tmp_path
):
    rows = pd.read_csv(public_data / "sst2" / "train.csv.gz").sample(1500, random_state=0)
    marked = (rows["label"] == "negative") & (np.arange(1500) % 4 == 0)
    rows.loc[marked, "text"] += " -- via web form"
    headwise.train(rows, tmp_path / "model", effort="quick")
    findings = headwise.audit(rows, model=tmp_path / "model")["findings"]
    first, *others = (finding for finding in findings if finding["kind"] == "shortcut")
    assert "via web form" in first["feature"] and first["severity"] == "error"
    assert first["evidence"]["reliance"] > 0.2 and {*first["rows"]} == {*np.flatnonzero(marked)}
    assert "error" not in [finding["severity"] for finding in others]


def test_rare_classes_unreadable_scripts_and_long_texts_are_reported(base):
    rows = [*make_rows(300), *[(f"مرحبا بكم {'شكرا ' * n}", "rare") for n in range(200, 205)]]
    found = {f["kind"]: f for f in headwise.audit(rows, base=base, max_length=128)["findings"]}
    assert found["rare_class"]["rows"] == sorted(found["length"]["rows"]) == [*range(300, 305)]
    assert (
        found["imbalance"]["evidence"]["ratio"] == 20 and found["coverage"]["severity"] == "error"
    )
    unknown = {s["script"]: s["unknown"] for s in found["coverage"]["evidence"]["scripts"]}
    assert unknown == {"Latin": 0, "Arabic": 1}


def test_shift_is_found_only_where_there_is_some(audit):
    assert not audit(make_rows(600), "shift", test=make_rows(300, seed=1))
    other = [
        (f"{text} anna maria paris", y) for text, y in make_rows(300, seed=1) if y != "account"
    ]
    found = audit(make_rows(600), "shift", test=other)
    assert {finding["feature"] for finding in found} == {"labels", "length", "content"}


def test_fail_on_is_a_gate(base, tmp_path):
    data = write_csv(tmp_path / "a.csv", [*make_rows(90), ("help it now", "lonely")])
    passed = command("audit", data, "--base", base, "--fail-on", "error", "--json")
    assert passed.returncode == 0 and json.loads(passed.stdout)["rows"] == 91
    failed = command("audit", data, "--base", base, "--fail-on", "warning")
    assert failed.returncode == 1 and "warning: rare class (data rows 91)" in failed.stdout
