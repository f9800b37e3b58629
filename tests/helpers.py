import csv
import json
import os
import random
import subprocess
import sys

import torch
from forking import forked
from safetensors.torch import load_file
from tokenizers.implementations import BertWordPieceTokenizer

from headwise.data.tokenizing import Tokenizer
from headwise.models.encoder import Encoder
from headwise.recipe.dataset import divide
from headwise.recipe.reading import read_files
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import Calibration, Card, Scale
from headwise.runtime.saved import framing_for
from headwise.sources import Source
from headwise.spec.model import EncoderSpec, HeadSpec, ModelSpec
from headwise.spec.parts import Buckets, LayerSpec, Learned, Local, Rotary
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
    parts = json.loads((folder / "headwise.json").read_text("utf-8"))["parts"]
    return {
        "partner." * (role == "partner") + name: weight
        for role, part in parts.items()
        for name, weight in load_file(folder / part["folder"] / "model.safetensors").items()
    }


def same_weights(first, second):
    a, b = weights_of(first), weights_of(second)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


NO_TORCH = """import sys
class Absent:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)"""


def command(*args, prelude=None, env=None, stdin=None):
    """Run `headwise` in a new process, after the Python code `prelude` if given."""
    if not (prelude or env) and sys.platform == "linux":  # saves seconds of importing
        return forked(args, stdin)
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


TEXTS = [
    "my parcel is late",
    "refund",
    "why is the invoice price not my price , please help again today anna " * 2,
    "我在北京吃饭 login locked",
]
_ROTARY = [LayerSpec(positions=Rotary()), LayerSpec(positions=Rotary(), mixer=Local(radius=3))]
_BODIES = {
    "bert": {"token_types": 2},
    "distilbert": {},
    "roberta": {"token_types": 1, "positions": Learned(offset=2), "norm_eps": 1e-5},
    "mpnet": {"positions": Learned(offset=2), "pattern": [LayerSpec(positions=Buckets())]},
    "modernbert": {"gated": True, "bias": False, "pre_norm": True, "first_norm": False}
    | {"positions": None, "pattern": _ROTARY, "norm_eps": 1e-5},
    "electra": {"token_types": 2, "embedding_width": 16},
    "albert": {"token_types": 2, "embedding_width": 16, "shared_layers": True, "layers": 2},
    "scratch": {"pre_norm": True, "token_types": 2},
}


def random_source(family, task, layers=None, **changes):
    """A model as `train` makes them, with random weights and calibration that matters."""
    # RoBERTa tells padding by the id 1.
    words = (
        VOCABULARY if family not in ("roberta", "mpnet") else [*VOCABULARY[1::-1], *VOCABULARY[2:]]
    )
    layers = layers or len(_BODIES[family].get("pattern", "1"))
    sizes = {"vocab_size": len(words), "max_length": 128, "width": 32, "feed_forward": 64}
    card = Card(
        task=task,
        labels=[] if task == "regress" else ["a", "b", "北"],
        calibration=Calibration(temperature=0.7),
        scale=Scale(mean=3, deviation=2, low=-99, high=99) if task == "regress" else None,
    )
    pooled = {"pooling": None} if task == "tag" else {"normalize": True, "centre": True}
    spec = ModelSpec(
        encoder=EncoderSpec(heads=4, **sizes, **{"layers": layers} | _BODIES[family]),
        head=HeadSpec(outputs=len(codec_for(card).outputs)),
        **pooled | changes,
    )
    torch.manual_seed(0)
    model = Encoder(spec).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    pieces = BertWordPieceTokenizer({word: n for n, word in enumerate(words)}).to_str().encode()
    return Source(model, card, Tokenizer(pieces, framing_for(spec, 128, False)))
