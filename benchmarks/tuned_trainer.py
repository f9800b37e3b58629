"""The tuned Trainer on one data set. Its runs are slow, so they are stored and can be reused."""

import json
import tempfile

from measure import HAS_BF16, HERE, peer, processor

STORE = HERE / "results" / "trainer.json"
RECIPES = [(2e-4, 5), (5e-5, 3)]


def train_and_score(data, rate, epochs, gpu=False):
    files = {"validation": data.validation, "score": data.file(data.scored_on)}
    files = {key: file for key, file in files.items() if file}
    common = [*data.flags, *["--gpu"] * gpu]
    with tempfile.TemporaryDirectory() as out:
        flags = ["--base", data.base, "--rate", rate, "--epochs", epochs, "--grouped", *common]
        run = peer(
            "trainer", data.file("train"), "--out", out, *flags, *["--bf16"] * (gpu or HAS_BF16)
        )
        scores = dict(zip(files, peer("score", out, *files.values(), *common).result, strict=True))
    return {"rate": rate, "epochs": epochs, **run.cost, **run.result, **scores}


def read_store():
    return json.loads(STORE.read_text()) if STORE.exists() else {}


def key_of(data, rate, epochs):
    return f"{processor()} / {data.name} / {rate} / {epochs}"


def stored_run(data, rate, epochs, again=False):
    key = key_of(data, rate, epochs)
    if again or key not in read_store():
        run = train_and_score(data, rate, epochs)
        STORE.parent.mkdir(exist_ok=True)
        STORE.write_text(json.dumps(read_store() | {key: run}, indent=1))
    return read_store()[key]


def merit(run):
    """Without a validation file the scored one chooses, which can only flatter the peer."""
    return run.get("validation", run["score"])


def tuned_trainer(data, reuse):
    """The better recipe. Stored runs may choose it, since scores repeat; it is timed afresh
    unless `reuse`."""
    stored = read_store()
    best = max(RECIPES, key=lambda recipe: merit(stored_run(data, *recipe)))
    return stored_run(data, *best, again=not reuse and key_of(data, *best) in stored)
