"""Each route, with the clients that speak it, against the command's own server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from helpers import TEXTS, TOPICS, make_rows
from huggingface_hub import InferenceClient
from servers import started

import headwise

HOSTILE = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def folders(base, model_folder, shrunk_folder, tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("served"), make_rows(240)
    tagged = [
        {"text": f"{text} anna", "spans": [[len(text) + 1, len(text) + 5, "PER"]]}
        for text, _ in rows
    ]
    (root / "tagged.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tagged))
    data = {
        "pairs": [(text, label, len(text) / 7) for text, label in rows],
        "several": {"text": [t for t, _ in rows], "labels": [[y, HOSTILE] for _, y in rows]},
        "tagger": root / "tagged.jsonl",
    }
    for name, given in data.items():
        headwise.train(given, root / name, base=base, effort="quick", no_report=True, device="cpu")
    own = {name: root / name for name in data}
    return {"topics": model_folder, "small": shrunk_folder, **own, "vectors": base}


@pytest.fixture(scope="module")
def server(folders):
    limits = "--max-body", 50_000, "--max-batch", 40, "--max-text", 20_000
    with started(*(f"{name}={folder}" for name, folder in folders.items()), *limits) as client:
        yield client


def rounded(value):
    """Compares equal to `value`, to within fp32's rounding."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return pytest.approx(value, abs=2e-4) if isinstance(value, float) else value


@pytest.mark.parametrize("name", ["topics", "small", "pairs", "several", "tagger"])
def test_an_answer_is_the_commands_whoever_shares_the_batch(server, folders, name):
    texts = [text for text, _ in make_rows(24, seed=3)] + [*TEXTS, " ".join(TEXTS * 30)]
    inputs = [(text, "refund") for text in texts] if name == "pairs" else [*texts, " "]
    expected, path = headwise.load(folders[name]).predict(inputs), f"/v1/models/{name}/predict"
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda one: server.call(path, {"inputs": [one]}), inputs))
    assert [reply.body["predictions"][0] for reply in replies] == rounded(expected)
    together = server.call(path, {"inputs": inputs})
    assert together.body["predictions"] == rounded(expected)
    version = server.call(f"/models/{name}/info").body["model_sha"]
    assert together.body["version"] == together.headers["x-model-version"] == version
    assert server.metric("texts_total", f'model="{name}",version="{version}"') >= 2 * len(inputs)


def test_two_strings_are_one_pair_and_a_batch_is_a_list_of_lists(server):
    def scores(inputs, **more):
        return server.call("/predict", {"inputs": inputs, **more}).body

    one = scores("my parcel is late")
    assert one[0]["label"] == "delivery" and {row["label"] for row in one} == {*TOPICS}
    assert one == sorted(one, key=lambda row: -row["score"])
    assert sum(row["score"] for row in one) == pytest.approx(1, abs=1e-4)
    assert scores([["my parcel is late"], ["a", "refund"]]) == rounded(
        [one, scores(["a", "refund"])]
    )
    assert min(row["score"] for row in scores("my parcel is late", raw_scores=True)) < 0
    assert scores(["a", "b", "c"]).keys() == {"error", "error_type"}


def test_the_hubs_client(server):
    def client(name):
        return InferenceClient(f"{server.url}/models/{name}")

    assert InferenceClient(server.url).text_classification("refund price")[0].label == "billing"
    assert len(client("small").text_classification("refund price", top_k=2)) == 2
    (entity,) = client("tagger").token_classification("my parcel is late anna")
    assert (entity.entity_group, entity.word, entity.start) == ("PER", "anna", 18)
    vector = server.call("/embed", {"inputs": "refund", "normalize": False}).body[0]
    assert client("vectors").feature_extraction("refund") == pytest.approx(vector, abs=1e-5)


def test_openais_client(server, base):
    from sentence_transformers import SentenceTransformer

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    expected = SentenceTransformer(str(base), device="cpu").encode(TEXTS, normalize_embeddings=True)
    for options in ({}, {"encoding_format": "float"}):
        reply = client.embeddings.create(model="vectors", input=TEXTS, **options)
        assert np.array([row.embedding for row in reply.data]) == pytest.approx(expected, abs=1e-4)
    (short,) = client.embeddings.create(model="small", input="refund", dimensions=8).data
    assert len(short.embedding) == 8 and np.linalg.norm(short.embedding) == pytest.approx(1)
    assert "vectors" in [model.id for model in client.models.list()]
    with pytest.raises(openai.NotFoundError, match="no such model"):
        client.embeddings.create(model="other", input="refund")


def test_rerank_sorts_by_the_models_own_score(server, folders):
    texts = ["refund", "why is my parcel late again today", "login"]
    values = [
        p["prediction"]
        for p in headwise.load(folders["pairs"]).predict([*zip("aaa", texts, strict=True)])
    ]
    ranked = server.call("/rerank", {"query": "a", "texts": texts, "return_text": True}).body
    order = np.argsort(values)[::-1].tolist()
    assert ranked == rounded([{"index": n, "score": values[n], "text": texts[n]} for n in order])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", b"{", 400, "Invalid JSON"),
        ("/predict", b'{"inputs": "\xff"}', 400, "Invalid JSON"),
        ("/predict", b'{"inputs": "\\ud800"}', 400, "Invalid JSON"),
        ("/predict", b"[" * 40_000, 400, "recursion"),
        ("/predict", {"inputs": None}, 422, "'inputs'"),
        ("/predict", {"inputs": []}, 422, "no texts"),
        ("/predict", {"inputs": [["a"]] * 41}, 413, "more than 40"),
        ("/predict", {"inputs": "a" * 20_001}, 413, "20,000 characters"),
        ("/rerank", {"query": "a" * 19_000, "texts": ["a"] * 9}, 413, "50,000 characters"),
        ("/models/tagger/embed", {"inputs": "a"}, 424, "not 'tag'"),
        ("/v1/models/pairs/predict", {"inputs": ["a"]}, 422, "pairs of texts"),
        ("/v1/models/topics/predict", {"inputs": [["a", "b"]]}, 422, "reads 'text'"),
        ("/v1/models/other/predict", {"inputs": "a"}, 404, "no such model"),
        ("/", {"inputs": "a", "parameters": {"candidate_labels": ["b"]}}, 422, "candidate_labels"),
        ("/docs", None, 404, "Not Found"),
    ],
    ids=range(15),
)
def test_bad_input_is_refused_with_its_cause(server, path, body, status, cause):
    reply = server.call(path, body)
    assert reply.status == status and cause in reply.body["error"]


def test_a_large_body_is_refused_before_it_ends(server):
    announced = server.send("/predict", b"", **{"content-length": "50001"})
    assert server.receive(announced).status == 413
    unfinished = b"c351\r\n" + b" " * 50_001 + b"\r\n"
    chunked = server.send("/predict", unfinished, **{"transfer-encoding": "chunked"})
    assert server.receive(chunked).status == 413
    assert server.call("/predict", b" " * 20_000_000, connection="close").status == 413


def test_a_path_in_a_request_is_only_a_text(server, tickets):
    reply = server.call("/v1/models/topics/predict", {"inputs": str(tickets)})
    assert len(reply.body["predictions"]) == 1
    assert not any("parcel" in line or str(tickets) in line for line in server.log)


def test_the_page_tries_a_model_and_shows_the_traffic(server, browser):
    page, events = browser.new_page(), []
    page.on("request", lambda r: r.url.startswith(server.url) or events.append(r.url))
    for kind in ("pageerror", "console"):
        page.on(kind, lambda problem: events.append(str(problem)))
    page.goto(server.url)

    def answer(model, text, shown):
        page.select_option("#model", model)
        page.fill("textarea", text)
        page.click("button")
        return page.locator(f"#answer {shown}").first.inner_text()

    assert answer("topics", "my parcel is late", "b") == "delivery"
    assert HOSTILE in answer("several", "my parcel is late", "b")
    answer("tagger", f"{HOSTILE} 😀 my parcel is late anna", "mark")
    assert "annaPER" in page.locator("#answer mark").all_inner_texts()
    page.locator("#traffic div", has_text="p99").filter(has_text=".").wait_for()
    assert page.title() == "headwise" and not page.locator("img").count() and not events
