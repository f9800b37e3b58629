"""Shrunk models beside the int8 peers. Our own models come from `run.py banking77 other-sets`.

python benchmarks/shrinking.py [sst2 banking77 waimai_10k] [--time-limit 20m | --reuse]
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from measure import headwise as command
from measure import peer, processor, show
from peers.engines import CORES, ENGINES, opened
from sets import SETS, SST2_MODEL

import headwise

TIMED_ROWS, SINGLE_ROWS = 800, 60


def seconds(run, texts):
    time.sleep(0.3)  # the threads of the engine before may still spin
    began = time.perf_counter()
    run(texts)
    return time.perf_counter() - began


def in_sorted_batches(run, lengths, streams, size, texts):
    """The peer is told each text's tokens for free."""
    texts = sorted(texts, key=lengths.get)
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(run, (texts[n : n + size] for n in range(0, len(texts), size))))


def at_its_best(engine, base, texts):
    """A name, and functions for many texts and for one."""
    runs = {streams: opened(engine, base, texts, streams) for streams in {1, CORES}}
    lengths = dict(zip(texts, map(len, runs[1][1](texts)["input_ids"]), strict=True))
    choices = {
        f"{engine}, {streams} x {size} rows": partial(
            in_sorted_batches, run, lengths, streams, size
        )
        for streams, (run, _) in runs.items()
        for size in (4, 8, 16, 32)
    }
    for run, _ in runs.values():
        run(texts[:8])
    name = min(choices, key=lambda name: seconds(choices[name], texts[:256]))
    return name, (choices[name], runs[1][0])


def speeds(runners, texts):
    def each(run):
        return lambda texts: [run([text]) for text in texts]

    rounds = [
        [
            (seconds(many, texts), seconds(each(one), texts[:SINGLE_ROWS]))
            for many, one in runners.values()
        ]
        for _ in range(3)
    ]
    for name, (many, one) in zip(runners, np.median(rounds, axis=0), strict=True):
        show(
            name, f"{len(texts) / many:7,.0f} rows/s", f"{1000 * one / SINGLE_ROWS:5.1f} ms for one"
        )


def batch_effect(model, texts):
    def scores(rows):
        return np.array([[row["scores"][label] for label in model.labels] for row in rows])

    alone = scores(model.predict([text])[0] for text in texts)
    return np.abs(alone - scores(model.predict(texts))).max()


def shrunk(data, args):
    """The folders of the int8 model and of the search's choice."""
    given = ["--validation", data.validation] if data.validation else []
    search = ["--data", data.file("train"), *given, "--time-limit", args.time_limit]
    folders, (original, base) = {}, original_and_base(data)
    for kind, flags in (("int8", []), ("searched", search)):
        folders[kind] = out = data.shrunk(kind)
        if not (args.reuse and out.exists()):
            print(command("shrink", original, "--out", out, "--overwrite", *flags).stdout)
    cold_start(folders["int8"], base, "My parcel is a week late")
    return folders


def cold_start(folder, base, text):
    with tempfile.TemporaryDirectory() as scratch:
        (data := Path(scratch, "one.csv")).write_text(f'text\n"{text}"\n', encoding="utf-8")
        rounds = [
            (
                command("predict", folder, "--input", text),
                peer("pipeline", base, data, Path(scratch, "out.jsonl")),
            )
            for _ in range(3)
        ]
    for who, runs in zip(("headwise", "pipeline"), zip(*rounds, strict=True), strict=True):
        time_taken, peak = median(run.seconds for run in runs), median(run.peak_mib for run in runs)
        show(f"cold start, {who}", f"{time_taken:5.2f} s", f"{peak:6,.0f} MiB")


def original_and_base(data):
    return (SST2_MODEL,) * 2 if data.name == "sst2" else (data.model, data.base)


def compare(data, folders):
    name, test, (original, base) = data.name, data.table("test"), original_and_base(data)
    texts = test["text"].sample(TIMED_ROWS, random_state=0).tolist()
    models = {kind: headwise.load(folder) for kind, folder in folders.items()}
    for kind, model in ({"original": headwise.load(original)} | models).items():
        score = model.evaluate(data.file("test"), include_seen=True)["metrics"]["accuracy"]
        size, effect = model.runner.weight_bytes / 1e6, batch_effect(model, texts[:100])
        show(f"{name} {kind}", f"{score:.2%}", f"{size:4.0f} MB", f"batch effect {effect:.0e}")
    runners = dict(at_its_best(engine, base, texts) for engine in ENGINES)
    speeds(runners | {kind: (model.predict,) * 2 for kind, model in models.items()}, texts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["sst2", "banking77", "waimai_10k"])
    parser.add_argument("--time-limit", default="20m", help="for each search")
    parser.add_argument("--reuse", action="store_true", help="take models that are already shrunk")
    arguments = parser.parse_args()
    print(processor())
    # Processes first: each one's peak memory starts at that of this one.
    made = {SETS[name]: shrunk(SETS[name], arguments) for name in arguments.names}
    for entry in made.items():
        compare(*entry)
