"""Images, on cifar10_subset and imagenet_samples.

python benchmarks/images.py [training one_epoch predicting swin scratch]
python benchmarks/images.py [trainer trainer_fast trainer_ours]
"""

import os
import sys
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path
from statistics import median

from measure import HAS_BF16, headwise, peer, processor, show

DATA = Path(os.environ["HEADWISE_DATA"])
CIFAR = DATA / "cifar10_subset"
DINOV2, VIT = "facebook/dinov2-small", "google/vit-base-patch16-224"
SWIN = "microsoft/swin-tiny-patch4-window7-224"
TRAINER_RECIPES = {"trainer": (5e-5, 3), "trainer_fast": (2e-4, 5), "trainer_ours": (1.5e-5, 2)}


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


def one_epoch(work):
    trained("--epochs 1", work / "model", "--epochs", 1)


def trainer(rate, epochs, work, size=140):
    sides = [unpacked(CIFAR / f"{side}.zip", work / side) for side in ("train", "test")]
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


def swin(work):
    """The forward pass's median time, and the activations that training keeps."""
    import torch

    import headwise as library

    model, costs = library.load(SWIN).runner.model, {}
    weights = {weight.data_ptr() for weight in model.parameters()}
    images = [torch.randn(1, 3, size, size) for size in (224, 448)]

    def activations(pixels):
        kept = {}

        def keep(x):
            if (storage := x.untyped_storage()).data_ptr() not in weights:
                kept[storage.data_ptr()] = storage.nbytes()
            return x

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            model(pixels)
        return sum(kept.values()) / 2**20

    costs["MiB"] = [*map(activations, images)]
    for count in (1, 4):
        with torch.inference_mode():
            batches = [pixels.repeat(count, 1, 1, 1) for pixels in images]
            rounds = [[_rate(model, batch)[0] for batch in batches] for _ in range(9)]
        costs[f"ms an image, {count} at a time"] = [
            1000 / median(r) for r in zip(*rounds, strict=True)
        ]
    for name, (small, large) in costs.items():
        show(f"Swin-T, {name}", f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}x")


if __name__ == "__main__":
    show(processor())
    parts = {part.__name__: part for part in (training, one_epoch, predicting, swin, scratch)}
    parts |= {name: partial(trainer, *recipe) for name, recipe in TRAINER_RECIPES.items()}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
