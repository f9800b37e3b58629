"""A folder or a hub name, to a Predictor."""

from pathlib import Path

from headwise.errors import InputError
from headwise.hub import open_checkpoint
from headwise.hub.tokenizer import read_tokenizer
from headwise.models.device import choose_device
from headwise.models.runner import TorchRunner
from headwise.models.weights import fill, read_tensors, skeleton
from headwise.runtime.folder import WEIGHTS, Card, is_model, read_manifest
from headwise.runtime.predictor import Predictor
from headwise.runtime.splits import find_record, run_folder


def load_predictor(name: str, device: str, threads: int | None) -> Predictor:
    target = choose_device(device, threads)
    folder = Path(name).expanduser()
    if is_model(folder):
        manifest = read_manifest(folder)
        part = manifest.parts["classifier"]
        weights = folder / part.folder / WEIGHTS
        model = fill(skeleton(part.spec), read_tensors(weights), weights)
        tokenizer = read_tokenizer(weights.parent, part.max_length)
        splits = find_record(folder, manifest.origin.split_fingerprint) if manifest.origin else None
        return Predictor(manifest, tokenizer, TorchRunner(model.to(target)), splits)
    if not folder.exists() and run_folder(folder).is_dir():
        raise InputError(f"There is no model {name} yet. `headwise train --resume` finishes it.")

    checkpoint = open_checkpoint(name)
    if not checkpoint.labels:
        raise InputError(
            f"{name} has no head for classifying texts. Give it one: "
            f"headwise train DATA --base {name} --out DIR"
        )
    problem = checkpoint.config.get("problem_type", "single_label_classification")
    if problem != "single_label_classification" or len(checkpoint.labels) == 1:
        raise InputError(f"{name} is a regression or multi-label model; headwise picks one class.")
    if len({*checkpoint.labels}) < len(checkpoint.labels):
        raise checkpoint.config.unsupported("id2label")
    runner = TorchRunner(checkpoint.model().to(target))
    return Predictor(Card(labels=checkpoint.labels), checkpoint.tokenizer(), runner)
