import csv
import json
import random

import numpy as np
import pytest
from helpers import TOPICS, command, write_csv
from sklearn.metrics import normalized_mutual_info_score, silhouette_score

import headwise
from headwise import InputError
from headwise.clustering.clusters import find_clusters, silhouette
from headwise.clustering.keywords import Words, diversity
from headwise.metrics.retrieval import unit

HOSTILE = '"><img src=x onerror="document.title=\'run\'"></script>'


def documents(count, seed=0):
    rng, kinds = random.Random(seed), [*TOPICS.values()]
    return [" ".join(["my", *rng.choices(kinds[n % 3], k=12)]) for n in range(count)]


@pytest.fixture(scope="module")
def found(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("topics")
    texts = [*documents(240), "", f"{HOSTILE} parcel", documents(1)[0]]
    data = write_csv(folder / "texts.csv", [(text, "mine") for text in texts])
    result = command("topics", data, "--out", folder / "model", "--base", base, "--json")
    assert result.returncode == 0, result.stderr
    return folder, texts, json.loads(result.stdout)


def test_topics_are_found_without_a_count(found):
    _, texts, report = found
    given = report["assignments"]
    assert len(given) == len(texts) and given[240] == -1 and given[-1] == given[0]
    assert normalized_mutual_info_score(np.arange(240) % 3, given[:240]) > 0.9
    assert [topic["size"] for topic in report["topics"]] == [given.count(n) for n in range(3)]
    assert {frozenset(t["keywords"][:4]) for t in report["topics"]} == {
        *map(frozenset, TOPICS.values())
    }
    assert all(given[row["row"]] == t["id"] for t in report["topics"] for row in t["typical"])
    assert (
        report["coherence"] > 0.5 and report["diversity"] == 1 and report["outlier_share"] <= 0.05
    )


def test_the_model_assigns_as_the_run_did_and_holds_no_text(found):
    folder, texts, report = found
    results = headwise.load(folder / "model").predict(texts)
    again = [-1 if row["abstain"] else row["prediction"] for row in results]
    assert np.mean(np.array(again) == report["assignments"]) > 0.98
    assert results[0]["keywords"].split() == report["topics"][again[0]]["keywords"][:4]
    assert texts[0] not in (folder / "model" / "headwise.json").read_text("utf-8")


def test_a_seed_gives_the_same_topics_in_any_order(found, base):
    _, texts, report = found
    again = headwise.topics(texts[::-1], base=base).report
    assert again["assignments"][::-1] == report["assignments"]
    assert len(headwise.topics(texts, base=base, topics=5).report["topics"]) == 5


def test_a_corrected_sheet_trains_a_classifier_and_is_never_lost(found, base, tmp_path):
    folder, _, report = found
    with (folder / "model.topics.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == ["text", "input_label", "label", "keywords", "confidence"]
    assert [int(row[2] or -1) for row in rows] == report["assignments"]
    names = {"0": "first", "1": "others", "2": "others", "": ""}
    sheet = write_csv(
        tmp_path / "x.topics.csv", [(*r[:2], names[r[2]], *r[3:]) for r in rows], header
    )
    model = headwise.train(sheet, base=base, effort="quick", no_report=True)
    assert model.labels == ["first", "others"] and model.report["text"] == ["text"]
    with pytest.raises(InputError, match="your corrections"):
        headwise.topics(documents(30), tmp_path / "x", base=base)


def test_the_map_responds_and_users_text_stays_text(found, open_report):
    folder, _, report = found
    page = open_report(folder / "model.report.html")
    lit = page.locator("#map circle:not(.faded)")
    assert lit.count() == 241 and not page.locator("img").count()
    page.click("text=Topic 1")
    assert {*lit.evaluate_all("all => all.map(e => e.dataset.topic)")} == {"1"}
    assert page.get_by_text(report["topics"][1]["typical"][0]["text"]).is_visible()
    page.click("#reset")
    page.fill("#search", "ONERROR")
    lit.hover()
    assert page.inner_text("#pointed").startswith("Row 242") and HOSTILE in page.inner_text(
        "#pointed"
    )
    before = page.get_attribute("#map", "viewBox")
    page.mouse.wheel(0, -400)
    page.wait_for_selector(f"#map:not([viewBox='{before}'])")
    assert page.title() == "model: headwise report"


def test_keywords_are_words_in_chinese_too():
    texts = [
        "送餐速度非常快，快递员态度好",
        "送餐速度太慢了",
        "米饭的味道非常好吃",
        "味道一般，米饭太硬",
    ] * 3
    words = Words(texts)
    delivery, food = words.keywords(np.tile([0, 0, 1, 1], 3), 2)
    assert (
        "速度" in delivery[:2] and {*food[:2]} == {"米饭", "味道"} and "非常" not in delivery + food
    )
    assert (words.coherence(["米饭", "味道"]), words.coherence(["米饭", "速度"])) == (1, -1)
    assert diversity([["a", "b"], ["b", "c"]]) == 0.75


@pytest.mark.parametrize("count", [2, 7, 20])
def test_the_count_follows_the_data(count):
    rng = np.random.default_rng(0)
    groups = np.arange(600) % count
    vectors = unit(rng.normal(size=(count, 64))[groups] + rng.normal(size=(600, 64))).astype("f")
    assigned = find_clusters(vectors, None, 0).logits(vectors).argmax(axis=1)
    assert normalized_mutual_info_score(groups, assigned) > 0.97
    theirs = silhouette_score(vectors, groups, metric="cosine")
    assert silhouette(vectors, groups) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["late"] * 50, {}, "10 different"),
        (documents(30), {"topics": 20}, "40 different"),
        (documents(30), {"topics": 1}, "from 2"),
    ],
)
def test_too_little_is_refused(base, texts, options, cause):
    with pytest.raises(InputError, match=cause):
        headwise.topics(texts, base=base, **options)
