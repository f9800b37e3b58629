"""The server beside LitServe, on the models that `shrinking.py sst2` and `run.py tasks` leave.

python benchmarks/serving.py [load soak drift]
"""

import asyncio
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import cycle
from urllib.request import urlopen

import numpy as np
import psutil
from measure import HERE, processor, show
from sets import SETS, SST2_MODEL

import headwise

SECONDS, SOAK_SECONDS = 10, 600
MALFORMED = (b"{", b'{"inputs": null}', b'{"inputs": [1, 2]}', b"\xff\xfe", b"[" * 5000, b"")


def body_of(text):
    return json.dumps({"inputs": text}).encode()


@contextmanager
def running(*args):
    """The port, the seconds to the first answer, and a function that gives resident MiB."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    began, silent = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, *map(str, args), "--port", str(port)]
    process, status = psutil.Popen(command, stdout=silent, stderr=silent), None

    def family():
        return [process, *process.children(recursive=True)]

    try:
        while status != 200:
            assert process.poll() is None, f"{args} stopped"
            time.sleep(0.02)
            with suppress(OSError):
                status = asyncio.run(Connection(port).post(body_of("ready?")))[0]
        ready = time.perf_counter() - began
        yield port, ready, lambda: sum(each.memory_info().rss for each in family()) / 2**20
    finally:
        for each in family():
            each.kill()


def ours(folder):
    return running("-m", "headwise", "serve", folder)


class Connection:
    """The least of HTTP, since the load shares the cores with the server."""

    def __init__(self, port):
        self.port, self.streams = port, None

    async def post(self, body):
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self.streams
        head = "POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        size = int(reply.split(b"content-length:")[1].split()[0])
        return int(reply.split()[1]), await reader.readexactly(size)


async def closed_loop(port, texts, clients, seconds):
    """Answers a second, and each one's milliseconds."""
    bodies, times, began = cycle(map(body_of, texts)), [], time.perf_counter()

    async def client():
        connection = Connection(port)
        while (sent := time.perf_counter()) < began + seconds:
            status, _ = await connection.post(next(bodies))
            assert status == 200
            times.append(1000 * (time.perf_counter() - sent))

    await asyncio.gather(*(client() for _ in range(clients)))
    return len(times) / (time.perf_counter() - began), times


def sentences(name="sst2"):
    return SETS[name].table("test")["text"].sample(frac=1, random_state=0).tolist()


def offline(folder, texts):
    """Rows a second from a list, and the runner's own milliseconds for each lone row."""
    model, times = headwise.load(folder), []
    model.predict(texts[:100])
    began = time.perf_counter()
    model.predict(texts)
    rate = len(texts) / (time.perf_counter() - began)
    for tokens in [model.tokenizer.encode([text]) for text in texts[:100]] * 3:
        began = time.perf_counter()
        model.runner(tokens)
        times.append(1000 * (time.perf_counter() - began))
    return rate, times


def load():
    texts, folders = sentences(), [SETS["sst2"].shrunk(kind) for kind in ("int8", "searched")]
    servers = {folder.name: ours(folder) for folder in folders} | {
        f"LitServe, {engine}": running(HERE / "peers" / "lit_server.py", engine, SST2_MODEL)
        for engine in ("transformers", "onnxruntime")
    }
    for folder in folders:
        rate, times = offline(folder, texts)
        show(f"{folder.name}, offline", f"{rate:.0f} rows/s", f"p50 {np.median(times):.1f} ms")
    for name, server in servers.items():
        with server as (port, ready, mebibytes):
            asyncio.run(closed_loop(port, texts, 16, 1))
            for clients, given, seconds in (
                (1, texts[:100], 3),
                (16, texts, SECONDS),
                (64, texts, SECONDS),
            ):
                rate, times = asyncio.run(closed_loop(port, given, clients, seconds))
                quantiles = [f"p{n} {np.percentile(times, n):6.1f} ms" for n in (50, 99)]
                show(f"{name}, {clients} clients", f"{rate:6.0f} requests/s", *quantiles)
            show(name, f"ready in {ready:.2f} s", f"{mebibytes():,.0f} MiB")


async def overload(port, rate, expected, mebibytes):
    """Requests come at `rate` whether or not earlier ones were answered."""
    rng, texts, outcomes, idle, sent = random.Random(0), list(expected), Counter(), [], 0

    async def ask():
        text, malformed = rng.choice(texts), rng.random() < 0.05
        connection = idle.pop(0) if idle else Connection(port)
        status, body = await connection.post(rng.choice(MALFORMED) if malformed else body_of(text))
        idle.append(connection)
        scores = status == 200 and {row["label"]: row["score"] for row in json.loads(body)}
        wrong = scores and any(abs(scores[k] - p) > 1e-4 for k, p in expected[text].items())
        outcomes["wrong" if wrong else status] += 1

    began, memory = time.perf_counter(), {}
    async with asyncio.TaskGroup() as tasks:
        while (passed := time.perf_counter() - began) < SOAK_SECONDS:
            for _ in range(due := int(passed * rate) - sent):
                tasks.create_task(ask())
            sent += due
            if passed // 60 not in memory:
                memory[passed // 60] = round(mebibytes())
            await asyncio.sleep(0.01)
    show(f"{sent:,} requests, {rate:.0f} a second", dict(outcomes))
    show("MiB, minute by minute", *memory.values(), round(mebibytes()))


def soak():
    texts, folder = sentences(), SETS["sst2"].shrunk("int8")
    scores = [row["scores"] for row in headwise.load(folder).predict(texts)]
    with ours(folder) as (port, _, mebibytes):
        capacity, _ = asyncio.run(closed_loop(port, texts, 64, SECONDS))
        asyncio.run(overload(port, 3 * capacity, dict(zip(texts, scores, strict=True)), mebibytes))


def drift():
    """Each other set follows the model's own rows, so that it has a full window to displace."""

    def levels(port, texts):
        for start in range(0, len(texts), 50):
            urlopen(f"http://127.0.0.1:{port}/", body_of(texts[start : start + 50])).read()
            (model,) = json.load(urlopen(f"http://127.0.0.1:{port}/info"))["models"]
            yield start + 50, max(model["drift"]["levels"].values(), default=0)

    own = SETS["goemotions"].table("test")["text"].tolist()
    with ours(SETS["goemotions"].model) as (port, _, _):
        show(
            f"its own {len(own):,} rows",
            f"highest level {max(x for _, x in levels(port, own)):.2f}",
        )
        for name in ("banking77", "sst2", "waimai_10k"):
            fired = next((n for n, x in levels(port, sentences(name)[:1000]) if x > 1), None)
            show(name, f"alarm after {fired} texts")
            list(levels(port, own[:450]))


if __name__ == "__main__":
    print(processor())
    every = {run.__name__: run for run in (load, soak, drift)}
    for chosen in sys.argv[1:] or every:
        every[chosen]()
