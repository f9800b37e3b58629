"""Every command through each interface, on one row, a usual file and ten times that.

python benchmarks/sweep.py [predict embed ...] [--usual 500] [--no-peers]

No setting or kernel was chosen for speed on these tweets. Each figure is one run. Two peers
need what `shrinking.py banking77` and `generation.py t5` leave.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

from measure import HAS_BF16, headwise, peer, processor, python
from sets import ENGLISH, DataSet

TWEETS, T5 = DataSet("tweet_rationales"), "google-t5/t5-small"
GERMAN = "translate English to German: "
TRAINER = ["--rate", 5e-5, "--epochs", 3, "--grouped", *["--bf16"] * HAS_BF16, *TWEETS.flags]
COMMANDS = {
    "train": "train {data} --out {out} --base english",
    "predict": "predict {model} {data} --out {out}.jsonl",
    "predict, int8": "predict {small} {data} --out {out}.jsonl",
    "embed": "embed english {data} --out {out}.npy",
    "evaluate": "evaluate {model} {data}",
    "compare": "compare {model} {small} {data}",
    "audit": "audit {data} --base english",
    "explain": "explain {model} {data} --out {out}.jsonl",
    "topics": "topics {data} --out {out} --base english",
    "generate": "generate {t5} {data} --out {out}.jsonl",
    "pretrain": "pretrain {data} --objective mlm --arch tiny --epochs 1 --out {out}",
    "inspect": "inspect {model} --data {data} --length 128",
    "shrink": "shrink {model} --out {out}",
    "export": "export {model} --format onnx --out {out}",
    "deploy": "deploy {small} --out {out}",
}
NEED_ROWS = ("train", "audit", "topics", "pretrain")
SLOW = ("explain", "generate")  # whose usual file is a tenth as long
PEERS = {
    "train": lambda data, out: peer("trainer", data, "--base", ENGLISH, "--out", out, *TRAINER),
    "embed": lambda data, out: peer("sentences", ENGLISH, data, f"{out}.npy"),
    "topics": lambda data, out: peer("bertopic_run", data, ENGLISH, 0),
    "predict, int8": partial(peer, "others", "predict_int8", ENGLISH),
    "generate": partial(peer, "others", "generate", T5),
} | {
    name: partial(peer, "others", name, ENGLISH)
    for name in ("predict", "evaluate", "audit", "explain", "shrink", "export")
}
# The model, its method and its route, for those that a program calls with the model loaded.
CALLS = {
    "predict": ("model", "predict", "", 256),
    "predict, int8": ("small", "predict", "", 256),
    "embed": ("english", "embed", "embed", 256),
    "explain": ("model", "explain", "explain", 16),
    "generate": ("t5", "generate", "generate", 256),
}
FUNCTIONS = {
    "train": "train({data!r}, {out!r}, base='english')",
    "evaluate": "load({model!r}).evaluate({data!r})",
    "compare": "compare({model!r}, {small!r}, {data!r})",
    "audit": "audit({data!r}, base='english')",
    "topics": "topics({data!r}, {out!r}, base='english')",
    "pretrain": "pretrain({data!r}, {out!r}, objective='mlm', arch='tiny', epochs=1)",
    "inspect": "inspect({model!r}, data={data!r}, lengths=[128])",
    "shrink": "shrink({model!r}, {out!r})",
    "export": "export({model!r}, {out!r}, format='onnx')",
    "deploy": "deploy({small!r}, {out!r})",
}
LOADED = """
call, texts = headwise.load({model!r}).{method}, json.load(open({texts!r}))
call(["Warm up"])
"""
TIMED = """
import json, time, headwise
{before}
began = time.perf_counter()
{call}
print(time.perf_counter() - began)
"""


def over_http(model, route, size, texts):
    """Seconds for one client that sends full requests in turn, and the server's peak MiB."""
    args = [sys.executable, "-m", "headwise", "serve", f"m={model}", "--port", "0"]
    with subprocess.Popen(args, stderr=subprocess.PIPE, text=True) as server:
        url = next(word for line in server.stderr for word in line.split() if "http://" in word)

        def post(some):
            urlopen(
                Request(f"{url}/models/m/{route}", json.dumps({"inputs": some}).encode())
            ).read()

        try:
            post(["Warm up"])
            began = time.perf_counter()
            for start in range(0, len(texts), size):
                post(texts[start : start + size])
            status = Path(f"/proc/{server.pid}/status").read_text()
            return time.perf_counter() - began, int(status.split("VmHWM:")[1].split()[0]) / 1024
        finally:
            server.kill()


def measured(name, table, places, scratch, peers):
    """The cells of one line."""
    table = table.assign(text=GERMAN + table["text"]) if name == "generate" else table
    table.to_csv(data := scratch / "rows.csv", index=False)
    run = headwise(*COMMANDS[name].format(**places, data=data, out=scratch / "out").split())
    cells = [(run.seconds, run.peak_mib), None, None, None]
    if name in CALLS:
        (model, method, route, size), texts = CALLS[name], table["text"].tolist()
        (scratch / "texts.json").write_text(json.dumps(texts))
        given = {"model": places[model], "method": method, "texts": str(scratch / "texts.json")}
        before, call = LOADED.format(**given), "call(texts)"
        cells[2] = over_http(places[model], route, size, texts)
    else:
        given = {**places, "data": str(data), "out": str(scratch / "again")}
        before, call = "import torch", "headwise." + FUNCTIONS[name].format(**given)
    called = python("-c", TIMED.format(before=before, call=call))
    cells[1] = called.result, called.peak_mib
    if peers and name in PEERS:
        theirs = PEERS[name](data, scratch / "peer")
        cells[3] = theirs.seconds, theirs.peak_mib
    ratio = f"{cells[3][0] / run.seconds:.1f}" if cells[3] else ""
    return [*(f"{cell[0]:.3g} s, {cell[1]:,.0f}" if cell else "" for cell in cells), ratio]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*COMMANDS])
    parser.add_argument("--usual", type=int, default=500)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print(processor())
    print("| Seconds and MiB | Rows | Command | Python | HTTP | Peer | Times as fast |")
    rows = TWEETS.table("train")[["text", "label"]]
    with tempfile.TemporaryDirectory() as kept:
        models = {"model": f"{kept}/model", "small": f"{kept}/small", "english": ENGLISH, "t5": T5}
        rows[-500:].to_csv(f"{kept}/rows.csv", index=False)
        headwise(
            "train",
            f"{kept}/rows.csv",
            "--effort=quick",
            "--base=english",
            "--out",
            models["model"],
        )
        headwise("shrink", models["model"], "--out", models["small"])
        for chosen in arguments.names:
            usual = arguments.usual // (10 if chosen in SLOW else 1)
            sizes = (1, usual, 10 * usual)[chosen in NEED_ROWS :]
            for count in sizes if "{data}" in COMMANDS[chosen] else (0,):
                with tempfile.TemporaryDirectory() as folder:
                    line = measured(
                        chosen, rows[:count], models, Path(folder), not arguments.no_peers
                    )
                print(
                    "|", " | ".join([chosen, f"{count:,}" if count else "", *line]), "|", flush=True
                )
