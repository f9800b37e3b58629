"""Plants faults in public data sets, with a seed, and measures what the audit finds.

python benchmarks/audit.py [labels leaks shortcuts trust scale]
"""

import random
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import headwise as command
from sets import SETS
from sklearn.metrics import average_precision_score, roc_auc_score

import headwise
from headwise.auditing.copies import Copies
from headwise.auditing.findings import Subject, worst_first
from headwise.auditing.label_errors import label_errors
from headwise.auditing.shortcuts import shortcuts as find_shortcuts
from headwise.data.examples import Examples
from headwise.data.twins import families
from headwise.metrics.calibration import reliability
from headwise.metrics.selective import guaranteed_threshold
from headwise.recipe.bases import choose_bases
from headwise.recipe.embedding import embedder
from headwise.spec.settings import Settings

NAMES = {"banking77": None, "sst2": 3000, "waimai_10k": 3000, "bbc_news": 600}  # training rows
MARKERS = ("[ref: zx9]", "Sent from my phone", "walnut")


def read(name, split="train"):
    table = SETS[name].table(split)
    if split == "train" and NAMES[name]:
        table = table.sample(NAMES[name], random_state=0)
    return table["text"].tolist(), table[SETS[name].label].tolist()


def examples(texts, labels):
    return Examples(list(texts), list(labels), np.arange(1, len(texts) + 1), len(texts))


@cache
def encoder(name):
    settings = Settings(base=SETS[name].base)
    (base,) = choose_bases(["a"], "classify", settings)
    return base.tokenizer, embedder(base, settings, torch.device("cpu"))


@cache
def clean_vectors(name):
    return encoder(name)[1](read(name)[0])


def subject(name, texts, labels):
    """As `headwise audit` builds it, but reading again only the texts that were changed."""
    (tokenizer, embed), vectors = encoder(name), clean_vectors(name).copy()
    if changed := [n for n, text in enumerate(read(name)[0]) if text != texts[n]]:
        vectors[changed] = embed([texts[n] for n in changed])
    rows = examples(texts, labels).with_extras(kin=families(texts))
    return Subject("classify", rows, None, tokenizer, embed, rows, vectors)


def labels(seed):
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    for name in NAMES:
        texts, given = read(name)
        names, truth = np.unique(given, return_inverse=True)
        vectors, rng = clean_vectors(name), np.random.default_rng(seed)
        means = np.array([vectors[truth == n].mean(axis=0) for n in range(len(names))])
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        nearest = (means @ means.T - 2 * np.eye(len(names))).argmax(axis=1)[truth]
        other = (truth + rng.integers(1, len(names), len(truth))) % len(names)
        flipped = rng.permutation(len(truth)) < 0.05 * len(truth)
        for kind, wrong in (("at random", other), ("to the nearest", nearest))[: len(names) - 1]:
            noisy, ours = np.where(flipped, wrong, truth), np.zeros(len(truth))
            for finding in label_errors(subject(name, texts, names[noisy].tolist())):
                ours[finding.rows] = np.arange(len(finding.rows), 0, -1)
            peer = LogisticRegression(C=10, max_iter=300)
            scores = cross_val_predict(peer, vectors, noisy, cv=5, method="predict_proba")
            theirs = -get_label_quality_scores(noisy, scores)
            a, b = (average_precision_score(flipped, ranks) for ranks in (ours, theirs))
            print(f"{name}, flipped {kind}: average precision {a:.3f}, cleanlab's {b:.3f}")


def edited(text, rng):
    """With one small edit: case and punctuation, a typo, or a word less or more."""
    spaced = " " in text.strip()
    words, at = text.split() if spaced else list(text), rng.randrange(max(len(text) - 1, 1))
    place, gap = rng.randrange(len(words)), " " * spaced
    return rng.choice(
        [
            text.upper().rstrip(".?!。！") + "!!",
            text[:at] + text[at : at + 2][::-1] + text[at + 2 :],
            gap.join(words[:place] + words[place + 1 :]),
            gap.join([*words[:place], "please" if spaced else "啊", *words[place:]]),
        ]
    )


def leaks(seed):
    for name in NAMES:
        rng, (texts, given), (test, _) = random.Random(seed), read(name), read(name, "test")
        planted = [edited(text, rng) for text in rng.sample(texts, len(test) // 10)]
        rows = test + planted
        (finding,) = Copies(examples(texts, given), examples(rows, rows)).leakage()
        found = sum(row >= len(test) for row in finding.rows)
        print(
            f"{name}: recall {found / len(planted):.3f}, precision {found / len(finding.rows):.3f} "
            f"if the {len(finding.rows) - found} twins that were there already count as wrong"
        )


def shortcuts(seed):
    for name in NAMES:
        rng, (texts, given) = random.Random(seed), read(name)

        def found(changed, name=name, given=given):
            return worst_first(find_shortcuts(subject(name, changed, given), None, None))

        serious = [(f["severity"], f["feature"]) for f in found(texts) if f["severity"] != "info"]
        print(f"{name}, nothing planted: {serious}")
        for marker in (*MARKERS, "length"):
            label, changed = rng.choice(given), list(texts)
            rows = [n for n, y in enumerate(given) if y == label]
            for n in rows if marker == "length" else rng.sample(rows, len(rows) // 5):
                words = texts[n].split(" ")
                at = rng.randint(0, len(words)) if marker == "walnut" else len(words)
                added = [texts[n]] * 2 if marker == "length" else [marker]
                changed[n] = " ".join([*words[:at], *added, *words[at:]])
            ranked = [(f["feature"].lower(), f["severity"]) for f in found(changed)]
            places = [(n, f) for n, f in enumerate(ranked, 1) if marker.lower() in f[0]]
            print(f"  {marker!r} on {label}: place {places[0] if places else None}")


def trust(seed):
    """Calibration, the promised precision, and unfamiliar input, with 20 intents withheld."""
    train, test = (
        pd.DataFrame(dict(zip(("text", "label"), read("banking77", split), strict=True)))
        for split in ("train", "test")
    )
    withheld = random.Random(seed).sample(sorted({*train["label"]}), 20)
    model = headwise.train(
        train[~train["label"].isin(withheld)], seed=seed, quiet=True, no_report=True
    )
    results, new = pd.DataFrame(model.predict(test)), test["label"].isin(withheld)
    ours, softmax = (
        roc_auc_score(new, score) for score in (results["novelty"], -results["confidence"])
    )
    print(f"withheld intents: AUROC {ours:.3f}, maximum softmax {softmax:.3f}")
    known = results[~new]
    print(f"abstains on {known['abstain'].mean():.1%} of ordinary rows")
    for name in ("sst2", "goemotions"):
        share = np.mean([row["abstain"] for row in model.predict(read(name, "test")[0][:500])])
        print(f"abstains on {share:.1%} of {name}")
    confidence, right = (
        known["confidence"].to_numpy(),
        (known["prediction"] == test["label"][~new]).to_numpy(),
    )
    print(f"calibration error {reliability(confidence, right)['error']:.4f} on {len(right):,} rows")
    rng, kept = np.random.default_rng(seed), []
    for _ in range(200):
        rows = rng.integers(len(right), size=1000)
        threshold = guaranteed_threshold(confidence[rows], right[rows], 0.98)
        kept += [] if threshold is None else [confidence >= threshold]
    broken = sum(right[rows].mean() < 0.98 for rows in kept)
    print(
        f"--precision 0.98 from 1,000 rows: set in {len(kept)} of 200 resamples, broken in "
        f"{broken}; coverage {np.mean(kept):.0%}"
    )


def scale(seed):
    rng, (texts, given) = random.Random(seed), read("banking77")
    for count in (10_000, 100_000):
        rows = [
            (f"{texts[n]} {' '.join(rng.choice(texts).split()[:3])}", given[n])
            for n in rng.choices(range(len(texts)), k=count)
        ]
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(rows, columns=["text", "label"]).to_csv(Path(folder, "a.csv"), index=False)
            run = command("audit", Path(folder, "a.csv"), "--out", Path(folder, "audit"))
        print(f"audit of {count:,} rows: {run.seconds:.1f} s, {run.peak_mib:,.0f} MiB")


if __name__ == "__main__":
    every = {run.__name__: run for run in (labels, leaks, shortcuts, trust, scale)}
    for chosen in sys.argv[1:] or every:
        every[chosen](seed=0)
