"""Train in English and score in other languages, beside the tuned Trainer and a frozen encoder.

python benchmarks/languages.py [tweets reviews] [--only trainer|frozen|headwise]
"""

import argparse
import json
import tempfile

import numpy as np
from measure import HAS_BF16, HERE, peer, processor, show
from measure import headwise as command
from sets import MULTILINGUAL, DataSet
from tuned_trainer import RECIPES

TWEETS = "tweet_sentiment_multilingual"
JOBS = {
    "tweets": (
        DataSet(f"{TWEETS}/en"),
        {code: DataSet(f"{TWEETS}/{code}") for code in ("ar", "de", "es", "fr", "it", "pt")},
    ),
    "reviews": (DataSet("sst2"), {"zh": DataSet("waimai_10k")}),
}
COLUMNS = ("--task", "classify-by-f1", "--text", "text", "--label", "label")


def trainer(name, source, targets):
    """The source language's validation rows choose between the recipes."""
    runs = []
    for rate, epochs in RECIPES[arguments.short_recipe :]:
        with tempfile.TemporaryDirectory() as out:
            recipe = ["--rate", rate, "--epochs", epochs, "--grouped", *["--bf16"] * HAS_BF16]
            flags = ["--base", MULTILINGUAL, "--out", out, *recipe, *COLUMNS]
            seconds = peer("trainer", source.file("train"), *flags).seconds
            files = [source.validation, *(data.file("test") for data in targets)]
            runs.append((*peer("score", out, *files, *COLUMNS).result, seconds))
            show(f"  Trainer at {rate} x {epochs}", *(f"{figure:.3f}" for figure in runs[-1]))
    return max(runs)[1:-1]


def frozen(name, source, targets):
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score

    encoder = SentenceTransformer(MULTILINGUAL, device="cpu")

    def rows(data, split):
        table = data.table(split)
        return encoder.encode(table["text"].tolist(), normalize_embeddings=True), table["label"]

    def f1(head, vectors, labels):
        return f1_score(labels, head.predict(vectors), average="macro")

    train, validation = rows(source, "train"), rows(source, "validation")
    heads = (LogisticRegression(C=c, max_iter=2000).fit(*train) for c in (0.1, 1, 10, 100))
    best = max(heads, key=lambda head: f1(head, *validation))
    return [f1(best, *rows(data, "test")) for data in targets]


def headwise(name, source, targets):
    out = HERE / "results" / f"{name}-multilingual"
    flags = ["--validation", source.validation, "--test", source.file("test"), "--overwrite"]
    run = command("train", source.file("train"), "--base", "multilingual", "--out", out, *flags)
    show("  headwise", f"{run.seconds:.0f} s")
    reports = (command("evaluate", out, data.file("test"), "--json").stdout for data in targets)
    return [json.loads(report)["metrics"]["macro_f1"] for report in reports]


if __name__ == "__main__":
    methods = {method.__name__: method for method in (trainer, frozen, headwise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*JOBS])
    parser.add_argument("--only", choices=methods)
    parser.add_argument("--short-recipe", action="store_true", help="skip the Trainer's longer one")
    arguments = parser.parse_args()
    print(processor())
    for job in arguments.names:
        english, others = JOBS[job]
        for who in [arguments.only] if arguments.only else methods:
            scores = methods[who](job, english, others.values())
            each = (f"{code} {score:.3f}" for code, score in zip(others, scores, strict=True))
            show(f"{job}, {who}", f"mean {np.mean(scores):.3f}", *each)
