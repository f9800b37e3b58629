"""Reproduces the figures in docs/performance.md. Needs Linux and HEADWISE_DATA."""

import argparse
import csv
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean, mean, median

import pandas as pd
from measure import ENGLISH, HAS_BF16, MULTILINGUAL, data_file, headwise, peer, processor
from tuned_trainer import tuned_trainer

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def show(name, *cells):
    print(f"{name:<46}", *cells, sep="  ", flush=True)


def show_training(name, run):
    cost = f"{run['seconds']:7.1f} s", f"{run['peak_mib']:6,.0f} MiB"
    show(name, *cost, f"accuracy {run['test']:.2%}")
    return run


def ours(name, *flags):
    """Train without the test file, then score on all of it, as the peer is scored."""
    if validation := data_file(name, "validation"):
        flags = ("--validation", validation, *flags)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model")
        run = headwise("train", data_file(name, "train"), "--out", out, "--json", *flags)
        test = headwise("evaluate", out, data_file(name, "test"), "--include-seen", "--json")
    report = run.result
    title = " ".join(map(str, [name, "headwise", *flags[2 if validation else 0 :]]))
    measured = {"seconds": run.seconds, "peak_mib": run.peak_mib}
    show_training(title, measured := measured | {"test": test.result["metrics"]["accuracy"]})
    show(
        "",
        report["base"],
        report["kept"],
        f"TF-IDF {report['baselines']['tfidf']['accuracy']:.1%} held out",
    )
    return measured


def trainer(name, reuse):
    run = tuned_trainer(name, reuse)
    return show_training(f"{name} Trainer, {run['rate']} for {run['epochs']} epochs", run)


def banking77(args):
    theirs = trainer("banking77", args.reuse_peers)
    for effort in ("standard", "quick"):
        runs = [ours("banking77", "--effort", effort, "--seed", seed) for seed in range(3)]
        share = mean(run["seconds"] for run in runs) / theirs["seconds"]
        accuracy = mean(run["test"] for run in runs)
        show(f"{effort}, mean of 3 seeds", f"accuracy {accuracy:.2%}", f"{share:.3f} of the time")


def thorough(args):
    ours("banking77", "--effort", "thorough")


def other_sets(args):
    times, scores = [], []
    for name in ("sst2", "waimai_10k", "medical_abstracts"):
        theirs, run = trainer(name, args.reuse_peers), ours(name)
        times.append(run["seconds"] / theirs["seconds"])
        scores.append(run["test"] / theirs["test"])
    share, score = geometric_mean(times), geometric_mean(scores)
    show("geometric mean", f"{share:.3f} of the time", f"{score:.4f} of the accuracy")


def step_rate(args):
    """One epoch of 50 steps, with the Trainer's dropout on attention too."""
    for name, base in (("banking77", ENGLISH), ("waimai_10k", MULTILINGUAL)):
        for bf16 in (True, False) if HAS_BF16 else (False,):
            with tempfile.TemporaryDirectory() as folder:
                rows = pd.read_csv(data_file(name, "train"), dtype=str, keep_default_na=False)
                rows = rows.drop_duplicates("text").sample(1700, random_state=0)
                files = {
                    side: Path(folder, f"{side}.csv") for side in ("train", "validation", "test")
                }
                for side, part in zip(
                    files.values(), (rows[:1600], rows[1600:1650], rows[1650:]), strict=True
                ):
                    part.to_csv(side, index=False)
                common = [files["train"], "--base", base, "--epochs", 1, "--out"]
                flags = ["--validation", files["validation"], "--test", files["test"], "--json"]
                flags += [
                    "--attention-dropout",
                    0.1,
                    "--mixed-precision",
                    "bf16" if bf16 else "off",
                ]
                peer_flags = [Path(folder, "peer"), *["--bf16"] * bf16]
                rounds = [
                    (
                        headwise("train", *common, Path(folder, f"model{n}"), *flags),
                        peer("trainer", *common, *peer_flags),
                        peer("trainer", *common, *peer_flags, "--grouped"),
                    )
                    for n in range(args.rounds)
                ]
            for who, runs in zip(
                ("headwise", "default", "grouped"), zip(*rounds, strict=True), strict=True
            ):
                rate = median(
                    run.result.get("training", run.result)["rows_per_second"] for run in runs
                )
                peak = median(run.peak_mib for run in runs)
                show(
                    f"{name} {'bf16' if bf16 else 'fp32'} {who}",
                    f"{rate:6.1f} rows/s",
                    f"{peak:6,.0f} MiB",
                )


def predict(args):
    data = data_file("sst2", "test")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.jsonl")
        rounds = [
            (
                headwise("predict", SST2_MODEL, data, "--out", out, "--overwrite"),
                peer("pipeline", SST2_MODEL, data, out),
            )
            for _ in range(args.rounds)
        ]
    for who, runs in zip(("headwise", "pipeline"), zip(*rounds, strict=True), strict=True):
        seconds, peak = median(run.seconds for run in runs), median(run.peak_mib for run in runs)
        show(f"sst2 test, DistilBERT, {who}", f"{seconds:6.1f} s", f"{peak:6,.0f} MiB")


def predict_memory(args):
    """With the smallest model, in whose footprint any growth shows most."""
    texts = pd.read_csv(data_file("sst2", "train"))["text"]
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model"), Path(folder, "texts.csv")
        headwise(
            "train", data_file("sst2", "train"), "--out", model, "--arch", "tiny", "--epochs", 1
        )
        for rows in (10_000, 1_000_000):
            with data.open("w", newline="", encoding="utf-8") as file:
                distinct = ([f"{text} {n}"] for n, text in enumerate(islice(cycle(texts), rows)))
                csv.writer(file).writerows([["text"]])
                csv.writer(file).writerows(distinct)
            run = headwise("predict", model, data, "--out", Path(folder, "out.jsonl"))
            show(f"predict {rows:,} rows", f"{run.seconds:6.1f} s", f"{run.peak_mib:6,.0f} MiB")


def startup(args):
    show("headwise --help", f"{median(headwise('--help').seconds for _ in range(9)):.3f} s")


def main():
    every = (startup, banking77, other_sets, step_rate, predict, predict_memory, thorough)
    benchmarks = {run.__name__.replace("_", "-"): run for run in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--reuse-peers", action="store_true", help="take stored Trainer runs")
    parser.add_argument("--rounds", type=int, default=3, help="repeats of the short benchmarks")
    args = parser.parse_args()
    if unknown := {*args.names} - {*benchmarks}:
        parser.error(f"unknown benchmarks: {sorted(unknown)}")
    print(processor())
    for name in args.names or benchmarks:
        benchmarks[name](args)


if __name__ == "__main__":
    main()
