import csv
import json
import os
import random
import subprocess
import sys

import torch
from safetensors.torch import load_file

from headwise.recipe.dataset import divide
from headwise.recipe.reading import read_files
from headwise.spec.settings import Settings

TOPICS = {
    "billing": ["invoice", "charge", "refund", "price"],
    "delivery": ["parcel", "courier", "late", "box"],
    "account": ["password", "login", "email", "locked"],
}
FILLER = ["my", "the", "is", "please", "help", "why", "again", "today", "not", "you", "it", "now"]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "sep"),
    *(word for words in TOPICS.values() for word in words),
    *FILLER,
    *"我在北京上海吃饭张三了",
    *("anna", "maria", "paris", "new", "york", "##s", ".", ","),
    *(f"unused{n}" for n in range(20)),
]


def make_rows(count, labels=tuple(TOPICS), seed=0):
    """Distinct texts of unequal length, in which two keywords give the label."""
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        topic = len(rows) % len(labels)
        words = rng.choices(list(TOPICS.values())[topic], k=2) + rng.choices(
            FILLER, k=rng.randint(3, 12)
        )
        rng.shuffle(words)
        rows.setdefault(" ".join(words), labels[topic])
    return list(rows.items())


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def prepare(data, validation=None, test=None, **settings):
    """The rows as `train` reads and divides them."""
    files = read_files((data, validation, test), Settings(**settings), None)
    return divide(files, Settings(**settings))


def json_lines(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def weights_of(folder):
    part = json.loads((folder / "headwise.json").read_text("utf-8"))["parts"]["classifier"]
    return load_file(folder / part["folder"] / "model.safetensors")


def same_weights(first, second):
    a, b = weights_of(first), weights_of(second)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def command(*args, prelude=None, env=None, stdin=None):
    """Run `headwise` in a new process, after the Python code `prelude` if given."""
    start = ["-m", "headwise"]
    if prelude:
        start = ["-c", f"{prelude}\nfrom headwise.cli import main\nmain()"]
    return subprocess.run(
        [sys.executable, *start, *map(str, args)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **(env or {})},
        timeout=300,
    )
