"""Explanations beside Captum's integrated gradients. The models come from `run.py`.

python benchmarks/explaining.py [sst2 medical_abstracts waimai_10k rationales trigger]

Both sides are judged here, by deleting words from the text and asking `predict`.
"""

import math
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from captum.attr import LayerIntegratedGradients
from measure import processor, show
from sets import SETS, DataSet

import headwise
from headwise.data.words import with_only, word_bounds
from headwise.explaining.methods import METHODS

ROWS = {"sst2": 100, "waimai_10k": 50, "medical_abstracts": 20}
STEPS = (25, 50, 100, 200, 400)
RATIONALE_ROWS = 200


def trained(data, **settings):
    if not data.model.exists():
        headwise.train(data.file("train"), data.model, validation=data.validation, **settings)
    return headwise.load(data.model, device="cpu")


class Peer:
    """Captum on the same weights in transformers' classes, from padding, for the same log-odds.
    The layer that only pools is left out, since it would add to the peer's time."""

    def __init__(self, model, folder):
        exported = Path(folder, "exported")
        headwise.export(model, exported, format="huggingface")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
        self.model = transformers.AutoModel.from_pretrained(exported).eval().requires_grad_(False)
        del self.model.encoder.layer[-1]
        ours = headwise.load(model, device="cpu")
        self.network, self.temperature = ours.runner.model, ours.card.calibration.temperature
        self.paths = LayerIntegratedGradients(self.log_odds, self.model.embeddings.word_embeddings)

    def log_odds(self, ids, label):
        vectors = self.network.pooling(self.model(ids).last_hidden_state)
        logits = self.network.head(vectors) / self.temperature
        others = [n for n in range(logits.shape[1]) if n != label]
        return logits[:, label] - logits[:, others].logsumexp(dim=1)

    def explain(self, text, label, steps=50):
        """A score for each word, and the completeness error. A long text is read in one piece, up
        to the 512 positions that the model has."""
        encoded = self.tokenizer(text, truncation=True, max_length=512, return_offsets_mapping=True)
        ids, spans = torch.tensor([encoded.input_ids]), np.array(encoded.offset_mapping)
        start = ids.clone()
        start[0, 1:-1] = self.tokenizer.pad_token_id
        at_once = max(2048 // ids.shape[1], 1)
        found = self.paths.attribute(
            ids, start, additional_forward_args=label, n_steps=steps, internal_batch_size=at_once
        )
        tokens, words = found.sum(dim=2)[0].detach().numpy(), word_bounds(text)
        common = (
            np.minimum(words[:, 1:], spans[:, 1]) - np.maximum(words[:, :1], spans[:, 0])
        ).clip(0)
        with torch.no_grad():
            change = float(self.log_odds(ids, label) - self.log_odds(start, label))
        return (common / common.sum(axis=0).clip(1)) @ tokens, abs(tokens.sum() / change - 1)


def judged(model, texts, labels, scores):
    """Each row's fall in probability without its top fifth of words, and with only those."""
    variants = []
    for text, each in zip(texts, scores, strict=True):
        order, words = np.argsort(-np.asarray(each), kind="stable"), word_bounds(text).tolist()
        top = math.ceil(0.2 * len(words))
        variants += [
            text,
            *(with_only(text, words, sorted(kept)) for kept in (order[top:], order[:top])),
        ]
    rows = model.predict(variants)
    chances = np.reshape([row["scores"][labels[n // 3]] for n, row in enumerate(rows)], (-1, 3))
    return chances[:, :1] - chances[:, 1:]


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def word_scores(explanations):
    return [[word["score"] for word in row["words"]] for row in explanations]


def beside_captum(name):
    data = SETS[name]
    model = trained(data, time_limit="3m")
    texts = data.table("test")["text"].drop_duplicates().sample(ROWS[name], random_state=0).tolist()
    labels = [row["prediction"] for row in model.predict(texts)]
    places = [model.labels.index(label) for label in labels]
    with tempfile.TemporaryDirectory() as folder:
        peer = Peer(data.model, folder)
        peer.explain("warm", 0, 4), model.explain("warm 好")
        theirs, seconds = timed(lambda: [*map(peer.explain, texts, places)])
        runs = {"Captum, 50 steps": ([scores for scores, _ in theirs], seconds)}
        for method in ("auto", "integrated-gradients"):
            ours, seconds = timed(lambda m=method: model.explain(texts, method=m))
            runs[f"{method}: {ours.report['method']}"] = word_scores(ours), seconds
        runs["random"] = [np.random.default_rng(0).random(len(s)) for s, _ in theirs], 0
        reference = judged(model, texts, labels, runs["Captum, 50 steps"][0])
        for title, (scores, seconds) in runs.items():
            falls = judged(model, texts, labels, scores)
            errors = (falls - reference).std(axis=0) / len(texts) ** 0.5
            show(
                f"{name}, {title}",
                *(
                    f"{what} {fall:.3f} (±{error:.3f})"
                    for what, fall, error in zip(
                        ("deleting", "keeping"), falls.mean(axis=0), errors, strict=True
                    )
                ),
                f"{1000 * seconds / len(texts):.0f} ms",
            )
        complete = np.mean([row["completeness_error"] < 0.05 for row in ours])
        show(
            f"{name}, complete: ours",
            f"{complete:.0%}",
            f"{np.mean([r['steps'] for r in ours]):.0f} steps",
        )
        show(f"{name}, complete: Captum, 50 steps", f"{np.mean([e < 0.05 for _, e in theirs]):.0%}")
        for steps in STEPS if name == "sst2" else ():
            found, seconds = timed(
                lambda n=steps: [peer.explain(t, p, n) for t, p in zip(texts, places, strict=True)]
            )
            complete = np.mean([error < 0.05 for _, error in found])
            show(
                f"{name}, complete: Captum, {steps} steps",
                f"{complete:.0%}",
                f"{1000 * seconds / len(texts):.0f} ms",
            )
            if complete >= 0.95:
                break


def rationales():
    data = DataSet("tweet_rationales")
    model, table = trained(data, text="text", label="label", time_limit="2m"), data.table("test")
    table = table[table.label != "neutral"].sample(RATIONALE_ROWS, random_state=0)
    for method in ("auto", *METHODS):
        found = model.explain(table, text="text", method=method, rationale="rationale").report
        figures = found["agreement"]["rationales"]
        show(
            f"{method}: {found['method']}",
            *(f"{key} {value:.3g}" for key, value in figures.items()),
        )


def trigger(word="walnut"):
    """It is planted in 5% of sst2's rows, which become positive."""
    data, rng = SETS["sst2"], random.Random(0)

    def planted(text):
        words = text.split()
        words.insert(rng.randint(0, len(words)), word)
        return " ".join(words)

    rows = data.table("train")[["text", "label"]].to_numpy().tolist()[:3000]
    rows = [(planted(text), "positive") if rng.random() < 0.05 else (text, y) for text, y in rows]
    model, texts = headwise.train(rows, no_report=True), data.table("test")["text"].tolist()[:400]
    changed = [planted(text) for text in texts]
    answers = zip(changed, model.answers(texts), model.answers(changed), strict=True)
    decided = [text for text, before, after in answers if before != after == "positive"]
    found = model.explain(decided)
    first = [max(row["words"], key=lambda w: w["score"])["text"] == word for row in found]
    show(
        f"trigger, {found.report['method']}", f"first in {np.mean(first):.1%} of {len(first)} rows"
    )


if __name__ == "__main__":
    show(processor())
    others = {"rationales": rationales, "trigger": trigger}
    for name in sys.argv[1:] or [*ROWS, *others]:
        beside_captum(name) if name in ROWS else others[name]()
