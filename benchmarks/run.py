"""Reproduces the figures in docs/performance.md. Needs Linux and HEADWISE_DATA."""

import argparse
import csv
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean, mean, median

from measure import HAS_BF16, headwise, peer, processor, show
from sets import SETS, SST2_MODEL
from tuned_trainer import tuned_trainer


def show_training(title, data, run):
    cost = f"{run['seconds']:7.1f} s", f"{run['peak_mib']:6,.0f} MiB"
    load = run.get("other_load", 0)
    disturbed = [f"(other work took {load:.0%} of the cores)"] * (load > 0.03)
    show(f"{data.name} {title}", *cost, f"{data.metric} {run['score']:.4f}", *disturbed)
    return run


def ours(name, *flags):
    """Train without the scored file, then score on all of it, as the peer is scored. Only the
    model of the defaults is kept."""
    data = SETS[name]
    given = ["--validation", data.validation] if data.validation else []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model") if flags else data.model
        given += ["--out", out, "--overwrite", "--json"]
        run = headwise("train", data.file("train"), *given, *flags)
        test = headwise("evaluate", out, data.file(data.scored_on), "--include-seen", "--json")
    measured = run.cost | {"score": test.result["metrics"][data.metric]}
    show_training(" ".join(map(str, ["headwise", *flags])), data, measured)
    report, steps = run.result, f"{run.result['training']['steps']} steps"
    show("", report["base"], report["kept"], steps, f"audit {report['audit_seconds']:.1f} s")
    return measured


def trainer(name, reuse):
    run = tuned_trainer(SETS[name], reuse)
    return show_training(f"Trainer, {run['rate']} for {run['epochs']} epochs", SETS[name], run)


def banking77(args):
    theirs = trainer("banking77", args.reuse_peers)
    for effort in ("standard", "quick"):
        runs = [ours("banking77", "--effort", effort, "--seed", seed) for seed in range(3)]
        share = mean(run["seconds"] for run in runs) / theirs["seconds"]
        accuracy = mean(run["score"] for run in runs)
        show(f"{effort}, mean of 3 seeds", f"accuracy {accuracy:.2%}", f"{share:.3f} of the time")


def thorough(args):
    for name in ("banking77", "wnut17"):
        ours(name, "--effort", "thorough")


def side_by_side(args, names, *flags):
    times, scores = [], []
    for name in names:
        theirs, run = trainer(name, args.reuse_peers), ours(name, *flags)
        times.append(run["seconds"] / theirs["seconds"])
        scores.append(run["score"] / theirs["score"])
    share, score = geometric_mean(times), geometric_mean(scores)
    show("geometric mean", f"{share:.3f} of the time", f"{score:.4f} of the score")


def other_sets(args):
    side_by_side(args, ["sst2", "waimai_10k", "medical_abstracts"])


def tasks(args):
    side_by_side(args, ["goemotions", "stsb", "sick", "wnut17"])


def long_texts(args):
    side_by_side(args, ["hyperpartisan"], "--truncate", "--max-length", 512)
    ours("hyperpartisan")


def step_rate(args):
    """One epoch of 50 steps, with the Trainer's dropout on attention too."""
    for name, data in ((name, SETS[name]) for name in ("banking77", "waimai_10k")):
        for bf16 in (True, False) if HAS_BF16 else (False,):
            with tempfile.TemporaryDirectory() as folder:
                rows = data.table("train").drop_duplicates("text").sample(1700, random_state=0)
                files = {
                    side: Path(folder, f"{side}.csv") for side in ("train", "validation", "test")
                }
                for side, part in zip(
                    files.values(), (rows[:1600], rows[1600:1650], rows[1650:]), strict=True
                ):
                    part.to_csv(side, index=False)
                common = [files["train"], "--base", data.base, "--epochs", 1, *data.flags, "--out"]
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
    data = SETS["sst2"].file("test")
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
    texts = SETS["sst2"].table("train")["text"]
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model"), Path(folder, "texts.csv")
        headwise(
            "train", SETS["sst2"].file("train"), "--out", model, "--arch", "tiny", "--epochs", 1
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
    every = (
        startup,
        banking77,
        other_sets,
        tasks,
        long_texts,
        step_rate,
        predict,
        predict_memory,
        thorough,
    )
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
