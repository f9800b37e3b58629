"""Real servers on loopback: as the command starts them, or in a thread with a runner to steer."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from typing import Any, NamedTuple

import uvicorn

from headwise.loading import load_predictor
from headwise.serving.models import Models
from headwise.serving.server import application
from headwise.serving.service import Service
from headwise.spec.serving import ServerSettings


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    @staticmethod
    def receive(connection):
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        is_json = response.headers["content-type"] == "application/json"
        return Reply(response.status, json.loads(text) if is_json else text, response.headers)

    def call(self, path, body=None, **headers):
        return self.receive(self.send(path, body, **headers))

    def metric(self, name, containing=""):
        lines = self.call("/metrics").body.splitlines()
        wanted = [line for line in lines if re.match(f"headwise_{name}[{{ ]", line)]
        return sum(float(line.split()[-1]) for line in wanted if containing in line)


@contextmanager
def started(*args, prelude="", env=None):
    """The client also has the `process`, and the lines of its `log`."""
    code = f"{prelude}\nfrom headwise.cli import main\nmain()"
    process = subprocess.Popen(
        [sys.executable, "-c", code, "serve", *map(str, args), "--port", "0"],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | (env or {}),
    )
    log = []
    threading.Thread(target=lambda: [*map(log.append, process.stderr)], daemon=True).start()
    try:
        found = wait_for(lambda: re.search(r"http://.*:(\d+)", "".join(log)) or process.poll())
        assert process.returncode is None, log
        client = Client(int(found[1]))
        client.process, client.log = process, log
        assert client.call("/health").status == 200
        yield client
    finally:
        process.kill()
        process.wait()


class Steered:
    """A runner that notes its batches, and runs one for each permit."""

    workers, token_budget = 1, 64

    def __init__(self, runner):
        self.runner, self.batches, self.permits = runner, [], threading.Semaphore(0)

    def __call__(self, batch, alone=True):
        self.batches.append(batch.lengths.tolist())
        assert self.permits.acquire(timeout=60)
        return self.runner(batch)


@contextmanager
def steered(folder, **settings):
    """The client also has the `service`, and its `runner`."""
    models = Models([str(folder)], lambda name: load_predictor(name, "cpu", 1))
    (served,) = models.served.values()
    runner = served.predictor.runner = Steered(served.predictor.runner)
    service = Service(models, ServerSettings(**settings))
    config = uvicorn.Config(application(service, None), log_level="error", ws="none")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server, client = uvicorn.Server(config), Client(listener.getsockname()[1])
        client.service, client.runner = service, runner
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            runner.permits.release(10_000)
            server.should_exit = True
            thread.join()
            service.batcher.stop()
