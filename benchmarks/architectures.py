"""The variants and pretraining. Usage: architectures.py [NAME]..."""

import gzip
import json
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from measure import HAS_BF16, HERE, headwise, peer, processor, python, show
from sets import SETS

import headwise as api
from headwise import nn
from headwise.data.tokenizing import Framing
from headwise.data.tokens import Windows
from headwise.data.vocabulary import learn_tokenizer
from headwise.models.device import choose_device
from headwise.models.language import build
from headwise.models.runner import run_windows
from headwise.sources import open_source
from headwise.spec.architecture import VARIANTS, from_scratch
from headwise.spec.model import HeadSpec
from headwise.spec.settings import Settings

BANKING = SETS["banking77"]
DATA = BANKING.file("train").parents[1]
OUT = Path(tempfile.mkdtemp())
QUIET = {"quiet": True, "no_report": True, "overwrite": True}


def one_length(preset, length):
    """In a process of its own: seconds, and the memory beyond that of the loaded model."""
    torch.manual_seed(0)
    model = build(from_scratch(preset, "encoder", 1000, 16_384))

    def step(count):
        began = time.perf_counter()
        model(torch.randint(1000, (count,)), nn.Packed([count])).sum().backward()
        return time.perf_counter() - began

    step(16)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    first = step(length)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(json.dumps([first if first > 3 else median(step(length) for _ in range(5)), peak]))


def scaling():
    for preset in ("learned", "longformer", "linformer", "performer"):
        short, long = (python(__file__, "--one", preset, n).result for n in (2048, 16_384))
        show(preset, *(f"{s:.3f} s, {m:.0f} MiB" for s, m in (short, long)))
        show("  growth", f"time {long[0] / short[0]:.1f}x", f"memory {long[1] / short[1]:.1f}x")


def rates(contenders, rounds=4):
    """Tokens a second, for each name's model, loss and batches. The first round only warms up."""
    optimizers = {
        n: torch.optim.AdamW(c[0].parameters(), 1e-4, fused=True) for n, c in contenders.items()
    }
    found = {name: [] for name in contenders}
    for turn in range(rounds):
        for name, (_, loss, batches) in contenders.items():
            began, part = time.perf_counter(), batches[turn::rounds]
            for batch in part:
                with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
                    value = loss(batch)
                value.backward()
                optimizers[name].step()
                optimizers[name].zero_grad()
            found[name].append(
                sum(len(row) for b in part for row in b) / (time.perf_counter() - began)
            )
    for name, values in found.items():
        show(f"  {name}", f"{median(values[1:]):,.0f} tokens/s")


def step_rate():
    """4 pre-norm layers, 256 wide, learned positions, 8,000 tokens, no dropout, fused AdamW."""
    import transformers
    import x_transformers as xt

    entropy, sizes = torch.nn.functional.cross_entropy, {"dim": 256, "depth": 4, "heads": 4}
    text = gzip.decompress((DATA / "wikitext2" / "test.txt.gz").read_bytes()).decode()
    tokenizer = learn_tokenizer([text], Settings(), "causal", Framing(128))
    rows = list(tokenizer.bare_ids(BANKING.table("train").text.tolist()))
    random.Random(0).shuffle(rows)
    rows, stream = [row[:128] for row in rows[: 32 * 80]], next(tokenizer.bare_ids([text]))
    drawn = [rows[n : n + 32] for n in range(0, len(rows), 32)]
    grouped = [sorted(rows, key=len)[n : n + 32] for n in range(0, len(rows), 32)]
    windows = np.reshape(stream[: 20 * 16 * 128], (20, 16, 128)).tolist()
    labels = torch.zeros(32, dtype=torch.int64)

    def padded(batch):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in batch], True)
        return ids, ids != 0

    def pooled(vectors, mask):
        return entropy((vectors * mask[..., None]).sum(1)[:, :77].float(), labels)

    def next_token(logits, ids):
        return entropy(logits.flatten(0, 1).float(), ids.roll(-1, 1).flatten())

    spec = from_scratch("small", "encoder", 8000, 128).model_copy(
        update={"head": HeadSpec(outputs=77)}
    )
    ours, writer = build(spec), build(from_scratch("small+gpt2", "causal", 8000, 128))
    encoders = {
        "headwise": (ours, lambda b: entropy(run_windows(ours, Windows.of(b)), labels), drawn)
    }

    def our_loss(batch):
        ids = torch.tensor(batch)
        vectors = writer.written(ids.flatten(), nn.Packed([128] * 16))
        return writer.words.loss_sum(vectors, ids.roll(-1, 1).flatten()) / ids.numel()

    causal = {"headwise": (writer, our_loss, windows)}
    for kernel in ("eager", "sdpa"):
        config = transformers.RobertaPreLayerNormConfig(
            vocab_size=8000,
            hidden_size=256,
            num_hidden_layers=4,
            num_attention_heads=4,
            intermediate_size=1024,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
        )
        if kernel == "eager":  # this class has no other
            m = transformers.RobertaPreLayerNormModel(config, add_pooling_layer=False)
            encoders["transformers"] = (
                m,
                lambda b, m=m: pooled(m(*(p := padded(b)))[0], p[1]),
                grouped,
            )
        drops = dict.fromkeys(
            ["resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"], 0
        )
        config = transformers.GPT2Config(
            vocab_size=8000,
            n_positions=128,
            n_embd=256,
            n_layer=4,
            n_head=4,
            activation_function="gelu",
            use_cache=False,
            attn_implementation=kernel,
            **drops,
        )
        m = transformers.GPT2LMHeadModel(config)
        causal[f"transformers, {kernel}"] = (
            m,
            lambda b, m=m: next_token(m(i := torch.tensor(b)).logits, i),
            windows,
        )
        flash, name = {"attn_flash": kernel == "sdpa"}, f"x-transformers, {kernel}"
        m = xt.TransformerWrapper(
            num_tokens=8000,
            max_seq_len=128,
            attn_layers=xt.Encoder(**sizes, **flash),
            return_only_embed=True,
        )
        encoders[name] = (
            m,
            lambda b, m=m: pooled(m((p := padded(b))[0], mask=p[1]), p[1]),
            grouped,
        )
        m = xt.TransformerWrapper(
            num_tokens=8000,
            max_seq_len=128,
            attn_layers=xt.Decoder(**sizes, **flash),
            tie_embedding=True,
        )
        causal[name] = (m, lambda b, m=m: next_token(m(i := torch.tensor(b)), i), windows)
    for title, contenders in (("Encoder on banking77", encoders), ("Causal on wikitext2", causal)):
        show(title)
        rates(contenders)


def switch_with_adamw():
    switch("adamw")


def switch(optimizer="muon"):
    text, speeds = DATA / "wikitext2" / "test.txt.gz", {}
    for arch in ("tiny", "tiny+switch") * 3:
        report = api.pretrain(
            text,
            OUT / "lm",
            objective="causal",
            arch=arch,
            epochs=1,
            optimizer=optimizer,
            quiet=True,
            overwrite=True,
        )
        speeds.setdefault(arch, []).append(rate := report["training"]["tokens_per_second"])
        show(arch, f"{rate:,.0f} tokens/s", f"loss {report['metrics']['loss']:.3f}")
    model, _, tokenizer, *_ = open_source(str(OUT / "lm"))
    loads = {
        layer: Counter() for layer in model.modules() if isinstance(layer, nn.SwitchFeedForward)
    }
    for layer, counts in loads.items():
        layer.router.register_forward_hook(
            lambda _, __, p, c=counts: c.update(p.argmax(1).tolist())
        )
    held = gzip.decompress((DATA / "wikitext2" / "validation.txt.gz").read_bytes()).decode()
    with torch.inference_mode():
        model.written(
            torch.tensor(next(tokenizer.bare_ids([held[:200_000]]))[: 128 * 200]).view(-1, 128)
        )
    least = min(counts[n] / counts.total() for counts in loads.values() for n in range(8))
    show(
        "Switch",
        f"{median(speeds['tiny']) / median(speeds['tiny+switch']):.2f}x the step time",
        f"least used expert {least:.1%}",
    )


def shakespeare():
    text = DATA / "tinyshakespeare" / "input.txt.gz"
    (arch := OUT / "nanogpt.toml").write_text('preset = "tiny"\nlayers = 4')
    theirs = peer("nanogpt", text, "bf16" if HAS_BF16 else "fp32")
    show(
        "nanoGPT's recipe on transformers",
        f"{theirs.result['loss']:.3f}",
        f"{theirs.seconds:.0f} s",
    )
    flags = (
        "--objective",
        "causal",
        "--tokenizer",
        "character",
        "--max-length",
        64,
        "--holdout",
        0.1,
    )
    for more in ((), ("--optimizer", "adamw")):
        ours = headwise(
            "pretrain",
            text,
            *flags,
            "--arch",
            arch,
            "--epochs",
            0.4,
            *more,
            "--out",
            OUT / "lm",
            "--overwrite",
            "--json",
        )
        show(
            f"headwise {' '.join(more)}",
            f"{ours.result['metrics']['loss']:.3f}",
            f"{ours.seconds:.0f} s",
        )


def pretraining():
    """On banking77's training texts, and then fine-tuned on a sample of their labels."""
    rows, bases = BANKING.table("train"), {"scratch": {"arch": "tiny+rope"}}
    for objective in ("mlm", "electra"):
        report = api.pretrain(
            rows[["text"]].sample(frac=1, random_state=0),
            OUT / objective,
            objective=objective,
            arch="tiny",
            epochs=16,
            quiet=True,
        )
        show(objective, report["metrics"], report["training"]["steps"])
        bases[objective] = {"base": OUT / objective}
    for name, start in bases.items():
        scores = [
            api.train(
                rows.sample(1500, random_state=seed),
                OUT / "model",
                test=BANKING.file("test"),
                seed=seed,
                **start,
                **QUIET,
            ).report["metrics"]["accuracy"]
            for seed in range(3)
        ]
        show(name, f"{mean(scores):.1%}", [round(score, 3) for score in scores])


def reach():
    """The last eight words must be tagged with a colour that only the first eight name."""
    recurrent = 'positions = "relative"\nmixer = { kind = "recurrent", segment = 16, memory = 16'
    archs = {
        "window": 'mixer = { kind = "local", radius = 8 }',
        "window and a global token": 'mixer = { kind = "local", radius = 8, global_tokens = 1 }',
        "recurrence": recurrent + " }",
        "compressed memory": recurrent + ", compressed = 16 }",
        "hierarchical": 'pattern = [{ mixer = { kind = "recurrent", segment = 16, memory = 0 } }, '
        '{ mixer = { kind = "summaries", segment = 16 } }]',
    }
    rng, colours = random.Random(0), ["red", "green", "blue", "black"]

    def row(length):
        words, colour = (
            rng.choices([f"{a}{b}" for a in "bcdfg" for b in "aeiou"], k=length),
            rng.choice(colours),
        )
        words[:8], words[-8:] = [colour] * 8, ["what"] * 8
        return {"tokens": words, "tags": ["O"] * (length - 8) + [f"B-{colour}"] * 8}

    data = {length: [row(length) for _ in range(1000)] for length in (40, 80)}
    for name, text in archs.items():
        (arch := OUT / "arch.toml").write_text(f"width = 64\n{text}")
        reports = (
            api.train(
                rows,
                OUT / "model",
                arch=arch,
                epochs=8,
                patience=0,
                holdout=0.3,
                init="kaiming",
                optimizer="muon",
                learning_rate=0.005,
                **QUIET,
            ).report
            for rows in data.values()
        )
        show(name, *(f"{report['metrics']['entity_f1']:.0%}" for report in reports))


def variants():
    from matplotlib.figure import Figure

    found = {}
    for name in VARIANTS:
        options = {"test": BANKING.file("test"), "epochs": 3, "max_length": 64}
        report = api.train(
            BANKING.file("train"), OUT / "model", arch=name, **options, **QUIET
        ).report
        cost = api.inspect(arch=name, lengths=[4096], quiet=True)
        found[name] = row = (
            100 * report["metrics"]["accuracy"],
            report["training"]["rows_per_second"],
            1e3 * sum(cost["lengths"][0]["seconds"].values()),
            1e-6 * sum(cost["lengths"][0]["activation_bytes"].values()),
        )
        print(
            f"| `{name}` | {row[0]:.1f}% | {row[1]:,.0f} | {row[2]:,.0f} | {row[3]:,.0f} |",
            flush=True,
        )
    titles = (
        "banking77 accuracy, %",
        "Training rows/s",
        "ms at 4,096 tokens",
        "MB at 4,096 tokens",
    )
    figure = Figure((11, 5.5), layout="constrained")
    for axes, title, values in zip(
        figure.subplots(1, 4, sharey=True), titles, zip(*found.values(), strict=True), strict=True
    ):
        axes.plot(values, list(found), "o")
        axes.set(
            title=title,
            xscale="log" if "4,096" in title else "linear",
            ylim=(len(found) - 0.5, -0.5),
        )
        axes.grid(alpha=0.3)
    figure.savefig(HERE.parent / "docs" / "variants.png", dpi=90)


if __name__ == "__main__":
    choose_device("cpu")
    if sys.argv[1:2] == ["--one"]:
        one_length(sys.argv[2], int(sys.argv[3]))
    else:
        print(processor())
        every = (
            scaling,
            step_rate,
            switch,
            switch_with_adamw,
            shakespeare,
            pretraining,
            reach,
            variants,
        )
        for name in sys.argv[1:] or [run.__name__ for run in every]:
            globals()[name]()
