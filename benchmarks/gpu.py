"""BERT-base on a GPU in bf16, beside the length-grouped Trainer and length-sorted transformers.

python benchmarks/gpu.py [sst2 medical_abstracts] [--base NAME] [--rows N] [--device cpu]
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import headwise as command
from measure import peer, show
from sets import SETS

BATCH_SIZES = (32, 128, 512)


def training(data, table, scratch, args):
    """Both take steps of 32 rows, cut at 512 tokens."""
    table.to_csv(rows := scratch / "rows.csv", index=False)
    common = ["--base", args.base, "--epochs", 2, *data.flags]
    flags = ["--grouped", "--bf16", *["--gpu"] * (args.device != "cpu")]
    theirs = peer("trainer", rows, "--out", scratch / "peer", *common, *flags).result
    flags = ["--batch-size=32", "--max-length=512", "--truncate", "--mixed-precision=bf16"]
    flags += ["--device", args.device, "--holdout=0.1", "--no-report", "--json"]
    ours = command("train", rows, "--out", scratch / "ours", *common, *flags).result["training"]
    rates = ours["rows_per_second"], theirs["rows_per_second"]
    show(
        f"{data.name}, training",
        *(f"{n:,.0f} rows/s" for n in rates),
        f"{rates[0] / rates[1]:.2f}x",
    )


def inference(data, texts, scratch, args):
    """With the models loaded, tokenising included. The peer gets its best batch size."""
    import torch
    import transformers

    import headwise

    tokenizer = transformers.AutoTokenizer.from_pretrained(scratch / "peer")
    kind = transformers.AutoModelForSequenceClassification
    theirs = kind.from_pretrained(scratch / "peer", dtype=torch.bfloat16).to(args.device)
    ours = headwise.load(scratch / "ours", device=args.device, mixed_precision="bf16")

    @torch.inference_mode()
    def in_sorted_batches(size):
        ids = sorted(tokenizer(texts, truncation=True, max_length=512)["input_ids"], key=len)
        batches = (
            tokenizer.pad({"input_ids": ids[n : n + size]}, return_tensors="pt").to(args.device)
            for n in range(0, len(ids), size)
        )
        return torch.cat([theirs(**batch).logits for batch in batches]).cpu()

    def rate(run, given):
        seconds = []
        for _ in range(4):  # the first warms it up
            began = time.perf_counter()
            run(given)
            seconds.append(time.perf_counter() - began)
        return len(texts) / median(seconds[1:])

    best = max(rate(in_sorted_batches, size) for size in BATCH_SIZES)
    rates = {"inference": rate(ours.logits, texts)}
    if args.device != "cpu":  # headwise does not compile; this tells whether it should
        for block in ours.runner.model.stack.blocks:
            block.feed_forward.compile(dynamic=True)
        rates["with compiled feed-forward layers"] = rate(ours.logits, texts)
    for name, own in rates.items():
        show(
            f"{data.name}, {name}",
            f"{own:,.0f} rows/s",
            f"{best:,.0f} rows/s",
            f"{own / best:.2f}x",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["sst2", "medical_abstracts"])
    parser.add_argument("--base", default="google-bert/bert-base-uncased")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    show("", "headwise", "peer", "ratio")
    for chosen in map(SETS.get, arguments.names):
        with tempfile.TemporaryDirectory() as folder:
            some = chosen.table("train")[: arguments.rows]
            training(chosen, some, Path(folder), arguments)
            inference(chosen, some["text"].tolist(), Path(folder), arguments)
