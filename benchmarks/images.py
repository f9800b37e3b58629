"""Images, on cifar10_subset and imagenet_samples.

python benchmarks/images.py [training trainer predicting swin scratch]
"""

import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from statistics import median

from measure import HAS_BF16, headwise, peer, processor, python, show

DATA = Path(os.environ["HEADWISE_DATA"])
CIFAR = DATA / "cifar10_subset"
DINOV2, VIT = "facebook/dinov2-small", "google/vit-base-patch16-224"
SWIN = "microsoft/swin-tiny-patch4-window7-224"
TRAINER_RECIPES = [(5e-5, 3)]


def unpacked(archive, folder):
    zipfile.ZipFile(archive).extractall(folder)
    return folder


def trained(name, out, *flags):
    data = CIFAR / "train.zip", "--test", CIFAR / "test.zip"
    run = headwise("train", *data, "--out", out, "--json", "--overwrite", *flags)
    training = run.result["training"]
    show(
        name,
        f"{run.result['metrics']['accuracy']:.1%}",
        f"{run.seconds:.0f} s",
        f"{run.peak_mib:.0f} MiB",
        f"{training['rows_per_second'] or 0:.0f} images/s",
        f"{training['steps']} steps",
    )


def training(work):
    trained("headwise train", Path(__file__).parent / "results" / "cifar10")


def trainer(work, size=140):
    sides = [unpacked(CIFAR / f"{side}.zip", work / side) for side in ("train", "test")]
    for rate, epochs in TRAINER_RECIPES:
        flags = ["--base", DINOV2, "--size", size, "--rate", rate, "--epochs", epochs]
        run = peer("image_trainer", *sides, "--out", work / "peer", *flags, *["--bf16"] * HAS_BF16)
        curve = [f"{score:.1%} at {seconds:.0f} s" for seconds, score in run.result["curve"]]
        show(f"Trainer, {size} pixels, rate {rate}", *curve, f"{run.peak_mib:.0f} MiB")


def scratch(work):
    for arch in ("vit", "swin"):
        trained(f"--arch {arch}", work / arch, "--arch", arch, "--time-limit", "15m")


def _rate(classify, files):
    time.sleep(0.3)
    began = time.perf_counter()
    answers = classify(files)
    return len(files) / (time.perf_counter() - began), answers


def predicting(work):
    """In one process, once each has loaded. `pipeline` gets its best of two batch sizes."""
    import transformers

    import headwise as library

    photos = sorted(map(str, unpacked(DATA / "imagenet_samples" / "images.zip", work).glob("*/*")))
    small = sorted(map(str, unpacked(CIFAR / "test.zip", work / "test").glob("*/*")))
    ours = Path(__file__).parent / "results" / "cifar10"
    library.export(ours, work / "exported", format="huggingface")
    for name, source, files in (
        (VIT, VIT, photos),
        (SWIN, SWIN, photos),
        (ours, work / "exported", small[::10]),
    ):
        pipeline = transformers.pipeline("image-classification", str(source), top_k=1)
        models = {
            "fp32": library.load(name),
            "int8": library.shrink(name, work / "int8", overwrite=True, quiet=True),
        }
        runners = {
            f"pipeline, {n} at a time": lambda f, n=n, p=pipeline: [
                row[0]["label"] for row in p(f, batch_size=n)
            ]
            for n in (1, 8)
        }
        runners |= {
            k: lambda f, m=m: [r["prediction"] for r in m.predict(f)] for k, m in models.items()
        }
        rounds = [{key: _rate(run, files) for key, run in runners.items()} for _ in range(3)]
        for key, (_, answers) in rounds[0].items():
            same = sum(a == b for a, b in zip(answers, rounds[0]["fp32"][1], strict=True))
            rate = median(each[key][0] for each in rounds)
            show(
                f"{Path(name).name}, {key}", f"{rate:.1f} images/s", f"{same}/{len(files)} as fp32"
            )
        if name == ours:
            for key, model in models.items():
                score = model.evaluate(CIFAR / "test.zip")["metrics"]["accuracy"]
                show(f"cifar10, {key}", f"{score:.1%}")


_SWIN_COST = """
import json, sys, time, torch
from headwise.hub import open_checkpoint
from headwise.models.device import choose_device
choose_device("cpu")
model, kept, times = open_checkpoint(sys.argv[1]).model(), {}, []
pixels = torch.randn(2, 3, int(sys.argv[2]), int(sys.argv[2]))
weights = {weight.data_ptr() for weight in model.parameters()}
def keep(x):
    if (storage := x.untyped_storage()).data_ptr() not in weights:
        kept[storage.data_ptr()] = storage.nbytes()
    return x
with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
    logits = model(pixels)
del logits
for _ in range(6):
    began = time.perf_counter()
    with torch.inference_mode():
        model(pixels)
    times.append(time.perf_counter() - began)
print(json.dumps({"seconds": sorted(times)[2], "activations": sum(kept.values()) / 2**20}))
"""


def swin(work):
    """Two images: the forward pass's time, and the activations that training keeps."""
    small, large = (python("-c", _SWIN_COST, SWIN, size).result for size in (224, 448))
    for key in small:
        show(
            f"Swin-T, {key}",
            f"{small[key]:.3g}",
            f"{large[key]:.3g}",
            f"{large[key] / small[key]:.2f}x",
        )


if __name__ == "__main__":
    show(processor())
    parts = {part.__name__: part for part in (training, trainer, predicting, swin, scratch)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
