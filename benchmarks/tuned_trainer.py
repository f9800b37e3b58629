"""The tuned Trainer on one data set. Its runs are slow, so they are stored and can be reused."""

import json
import tempfile

from measure import ENGLISH, HAS_BF16, HERE, MULTILINGUAL, data_file, peer, processor

STORE = HERE / "results" / "trainer.json"
BASES = {
    "banking77": ENGLISH,
    "sst2": ENGLISH,
    "waimai_10k": MULTILINGUAL,
    "medical_abstracts": ENGLISH,
}
RECIPES = [(2e-4, 5), (5e-5, 3)]


def train_and_score(name, rate, epochs):
    splits = [split for split in ("validation", "test") if data_file(name, split)]
    with tempfile.TemporaryDirectory() as out:
        flags = ["--base", BASES[name], "--rate", rate, "--epochs", epochs, "--grouped"]
        run = peer(
            "trainer", data_file(name, "train"), "--out", out, *flags, *["--bf16"] * HAS_BF16
        )
        scores = peer("score", out, *(data_file(name, split) for split in splits)).result
    cost = {"seconds": run.seconds, "peak_mib": run.peak_mib, **run.result}
    return {"rate": rate, "epochs": epochs, **cost, **dict(zip(splits, scores, strict=True))}


def read_store():
    return json.loads(STORE.read_text()) if STORE.exists() else {}


def key_of(name, rate, epochs):
    return f"{processor()} / {name} / {rate} / {epochs}"


def stored_run(name, rate, epochs, again=False):
    stored, key = read_store(), key_of(name, rate, epochs)
    if again or key not in stored:
        stored[key] = train_and_score(name, rate, epochs)
        STORE.parent.mkdir(exist_ok=True)
        STORE.write_text(json.dumps(stored, indent=1))
    return stored[key]


def tuned_trainer(name, reuse):
    """The recipe with the better validation accuracy. Stored runs may choose it, since scores
    repeat; it is timed afresh unless `reuse`."""
    # Only banking77 has no validation file, and there the gentle recipe ends 25 points lower.
    recipes = RECIPES if data_file(name, "validation") else RECIPES[:1]
    stored = read_store()
    best = max(recipes, key=lambda recipe: stored_run(name, *recipe).get("validation", 0))
    return stored_run(name, *best, again=not reuse and key_of(name, *best) in stored)
