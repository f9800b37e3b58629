"""Embeddings, topics and dual encoders.

python benchmarks/embedding.py [embed topics scale images parallel]
"""

import argparse
import gzip
import json
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from measure import HERE, headwise, peer, processor, show
from sets import ENGLISH, SETS, DataSet

RESULTS, DATA = HERE / "results", Path(os.environ.get("HEADWISE_DATA", ""))
SPLITS = ("train", "validation", "test")


def cost(run):
    return f"{run.seconds:6.1f} s", f"{run.peak_mib:6,.0f} MiB"


def embed(scratch):
    data, small = SETS["sst2"].file("train"), RESULTS / "embedder-int8"
    headwise("shrink", ENGLISH, "--out", small, "--overwrite")
    flags = {name: ["--out", scratch / f"{name}.npy", "--overwrite"] for name in ("fp32", "int8")}
    jobs = {
        "peer": lambda: peer("sentences", ENGLISH, data, scratch / "peer.npy"),
        "fp32": lambda: headwise("embed", ENGLISH, data, *flags["fp32"]),
        "int8": lambda: headwise("embed", small, data, *flags["int8"]),
    }
    rounds = [[job() for job in jobs.values()] for _ in range(3)]
    theirs = np.load(scratch / "peer.npy")
    for name, runs in zip(jobs, zip(*rounds, strict=True), strict=True):
        ours, middle = np.load(scratch / f"{name}.npy"), median(run.seconds for run in runs)
        cosines, typical = (ours * theirs).sum(axis=1), next(r for r in runs if r.seconds == middle)
        errors = f"cosine {cosines.mean():.4f}, least {cosines.min():.4f}"
        errors += f", {(cosines < 0.99).sum()} under 0.99"
        show(f"embed, {name}", *cost(typical), f"off by {np.abs(ours - theirs).max():.0e}", errors)


def topics(scratch):
    """Both sides' ten keywords are scored alike, by the documents that they share."""
    table = pd.concat(map(SETS["bbc_news"].table, SPLITS))
    table[["text"]].to_csv(data := scratch / "bbc.csv", index=False)
    flags = ["--out", RESULTS / "bbc-topics", "--overwrite", "--json"]
    runs = {
        "BERTopic": peer("bertopic_run", data, ENGLISH, 0),
        "headwise, the same tokens": headwise("topics", data, "--truncate", *flags),
        "headwise, whole texts": headwise("topics", data, *flags),
    }

    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.metrics import normalized_mutual_info_score

    counter = CountVectorizer(binary=True).fit(table["text"])
    marks = counter.transform(table["text"]).tocsc()

    def coherence(keywords):
        columns = [
            marks[:, [counter.vocabulary_[part] for part in parts]].min(axis=1).toarray()[:, 0]
            for word in keywords[:10]
            if (parts := counter.build_analyzer()(word))
            and all(part in counter.vocabulary_ for part in parts)
        ]
        both = np.array(columns) @ np.array(columns).T / len(table)
        joint = both.clip(1e-12)
        values = np.log(joint / np.outer(both.diagonal(), both.diagonal())) / -np.log(joint)
        return np.where(both > 0, values, -1)[np.triu_indices(len(columns), 1)].mean()

    for name, run in runs.items():
        found, given = run.result["topics"], np.array(run.result["assignments"])
        show(
            name,
            *cost(run),
            f"{len(found)} topics",
            f"NMI {normalized_mutual_info_score(table['label'], given):.3f}",
            f"NPMI {np.mean([coherence(topic['keywords']) for topic in found]):.3f}",
            f"outliers {(given < 0).mean():.1%}",
        )


def short_texts():
    """Comments, tweets and captions, in a fixed shuffle."""
    tables = [DataSet(name).table(s) for name in ("goemotions", "tweet_rationales") for s in SPLITS]
    with gzip.open(DATA / "multi30k/train.en.txt.gz", "rt", encoding="utf-8") as file:
        captions = pd.Series(file.read().splitlines())
    texts = pd.concat([*(table["text"] for table in tables), captions]).drop_duplicates()
    return texts.sample(frac=1, random_state=0).to_frame("text")


def scale(scratch):
    texts = short_texts()
    for rows in (10_000, 100_000):
        texts[:rows].to_csv(data := scratch / f"{rows}.csv", index=False)
        run = headwise("topics", data, "--base", ENGLISH, "--out", scratch / str(rows), "--json")
        show(f"topics of {run.result['rows']:,}", *cost(run), f"{len(run.result['topics'])} topics")


def dual_encoder(name, train, test, training=(), both=()):
    out = RESULTS / name
    flags = ["--objective", "contrastive", "--out", out, "--overwrite", "--json", *training, *both]
    run = headwise("pretrain", *train, *flags)
    score = headwise("evaluate", out, *test, "--json", *both).result
    show(name, *cost(run), f"{run.result['training']['steps']} steps", json.dumps(score["metrics"]))


def images(scratch):
    train, test = ([DATA / f"cifar10_subset/{split}.zip"] for split in ("train", "test"))
    dual_encoder("cifar10-dual", train, test, both=["--template", "a photo of a {}"])


def parallel(scratch):
    train, validation, test = (
        [DATA / f"multi30k/{split}.{language}.txt.gz" for language in ("de", "en")]
        for split in ("train", "validation", "test2016")
    )
    given = [flag for path in validation for flag in ("--validation", path)]
    dual_encoder("multi30k-dual", train, test, [*given, "--time-limit", arguments.time_limit])


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (embed, topics, scale, images, parallel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*benchmarks])
    parser.add_argument("--time-limit", default="15m", help="for the parallel text")
    arguments = parser.parse_args()
    print(processor())
    for chosen in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[chosen](Path(folder))
