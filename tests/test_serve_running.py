"""The server under load, in trouble, and while its model changes."""

import json
import shutil
import signal
import sys
import threading
from types import SimpleNamespace

import pytest
from helpers import NO_TORCH, command, make_rows, write_csv
from servers import started, steered, wait_for

import headwise
from headwise.serving import metrics
from headwise.serving.models import Models

SHORT = {"inputs": "my parcel"}  # four tokens


def queued(server, *bodies):
    """Sends each in turn, behind a request that holds the runner."""
    sent = [server.send("/predict", SHORT)]
    wait_for(lambda: server.runner.batches)
    for n, body in enumerate(bodies, 1):
        sent.append(server.send("/predict", body))
        wait_for(lambda n=n: len(server.service.batcher) == n)
    return sent


def statuses(server, sent):
    server.runner.permits.release(1000)
    return [server.receive(connection).status for connection in sent]


def test_a_lone_request_runs_at_once_and_waiting_ones_share_a_budget(shrunk_folder):
    with steered(shrunk_folder) as server:
        sent = queued(server, *[SHORT] * 20)
        assert server.call("/predict", {"inputs": None}).status == 422
        assert statuses(server, sent) == [200] * 21
        assert server.runner.batches == [[4], [4] * 16, [4] * 4]
        assert server.metric("batch_size_sum") == server.metric("request_seconds_count") == 21
        assert server.metric("requests_total", 'status="422"') == 1


def test_a_long_document_does_not_starve_a_short_request(shrunk_folder):
    with steered(shrunk_folder) as server:
        first, long, short = queued(server, {"inputs": "my parcel " * 5000}, SHORT)
        server.runner.permits.release(3)
        assert server.receive(short).status == 200
        assert statuses(server, [first, long]) == [200, 200] and len(server.runner.batches) > 20


def test_a_full_queue_answers_429_and_work_for_a_caller_who_left_is_dropped(shrunk_folder):
    with steered(shrunk_folder, max_queue=3) as server:
        first, leaving, staying = queued(server, {"inputs": "late late late"}, SHORT)
        refused = server.call("/predict", SHORT)
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
        assert server.call("/health").status == 200 and server.metric("queue_requests") == 3
        leaving.close()
        wait_for(lambda: server.service.requests == 2)
        assert statuses(server, [first, staying]) == [200, 200]
        assert server.runner.batches == [[4], [4]]


def test_an_input_that_breaks_the_model_fails_alone(shrunk_folder):
    with steered(shrunk_folder) as server:
        real = server.runner.runner
        server.runner.runner = lambda batch: 1 / 0 if 5 in batch.lengths else real(batch)
        sent = queued(server, SHORT, {"inputs": "late late late"}, SHORT)
        assert statuses(server, sent) == [200, 200, 500, 200]
        assert server.call("/health").status == 200


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_worker_fails_its_callers_and_the_health_check(shrunk_folder):
    with steered(shrunk_folder) as server:
        server.runner.runner = sys.exit
        assert statuses(server, queued(server, SHORT)) == [503, 503]
        assert server.call("/health").status == server.call("/predict", SHORT).status == 503


def test_sigterm_finishes_what_was_accepted(shrunk_folder, tmp_path):
    held = f"""{NO_TORCH}
import os, time
from headwise.serving.batching import Batcher
def run(*args, run=Batcher._run):
    while not os.path.exists({str(tmp_path / "go")!r}):
        time.sleep(0.01)
    run(*args)
Batcher._run = run"""
    with started(shrunk_folder, prelude=held) as server:
        sent = [server.send("/predict", SHORT) for _ in range(5)]
        stalled = server.send("/predict", b"{", **{"content-length": "9"})
        wait_for(lambda: server.metric("queue_requests") == 6)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            wait_for(lambda: server.call("/health").status != 200)
        (tmp_path / "go").touch()
        assert [server.receive(connection).status for connection in sent] == [200] * 5
        assert server.process.wait(60) == 0 and "Traceback" not in "".join(server.log)
        with pytest.raises(ConnectionError):  # cut off, and not waited for until its 408
            server.receive(stalled)


def test_a_model_is_replaced_and_rolled_back_with_no_failed_request(
    shrunk_folder, model_folder, tmp_path
):
    live, seen, stop = tmp_path / "live", [], threading.Event()
    old = headwise.deploy(shrunk_folder, live)
    with started(live) as server:

        def keep_asking():
            while not stop.wait(0.01):
                reply = server.call("/predict", SHORT)
                seen.append((reply.status, reply.headers["x-model-version"]))

        (caller := threading.Thread(target=keep_asking, daemon=True)).start()
        new = json.loads(command("deploy", model_folder, "--out", live, "--json").stdout)["version"]
        wait_for(lambda: seen[-1] == (200, new))

        broken = shutil.copytree(shrunk_folder, tmp_path / "broken")
        next(broken.glob("*/model.onnx")).write_bytes(b"half")
        with pytest.raises(headwise.InputError, match="is damaged"):
            headwise.deploy(broken, live)
        (live / "headwise.json").write_text("{")
        wait_for(lambda: server.metric("replacement_refused", new))

        assert headwise.deploy(shrunk_folder, live) == old != new
        wait_for(lambda: seen[-1] == (200, old))
        assert caller.is_alive()
        stop.set()
        caller.join()
    assert {*seen} == {(200, old), (200, new)}


def test_deploy_spares_an_original_and_refuses_changed_weights(shrunk_folder, tmp_path):
    copy = shutil.copytree(shrunk_folder, tmp_path / "copy")
    with pytest.raises(headwise.InputError, match="only copy"):
        headwise.deploy(shrunk_folder, copy)
    with next(copy.glob("*/model.onnx.data")).open("ab") as weights:
        weights.write(b"0")
    with pytest.raises(headwise.InputError, match="has changed"):
        headwise.deploy(copy, tmp_path / "live")


def test_a_refused_replacement_is_tried_again_once_it_is_whole(
    shrunk_folder, model_folder, tmp_path
):
    live = shutil.copytree(shrunk_folder, tmp_path / "live")
    models, manifest = (
        Models([str(live)], headwise.load),
        (model_folder / "headwise.json").read_text(),
    )

    def refused():
        models.refresh()
        return models.served["live"].refused_replacement

    (live / "headwise.json").write_text(manifest)
    assert refused()
    shutil.copytree(model_folder, live, dirs_exist_ok=True)
    assert not refused()
    (live / "headwise.json").write_text(json.dumps(json.loads(manifest) | {"labels": [*"abc"]}))
    assert refused()


def test_the_key_guards_all_but_health_and_the_page(shrunk_folder, browser):
    with started(shrunk_folder, env={"HEADWISE_API_KEY": "sesame"}) as server:
        for given in ("", "Bearer sesam", "Bearer sésame", "Basic sesame"):
            for path, body in (
                ("/predict", SHORT),
                ("/", SHORT),
                ("/info", None),
                ("/metrics", None),
            ):
                assert server.call(path, body, authorization=given).status == 401
        assert server.call("/predict", SHORT, authorization="Bearer sesame").status == 200
        page = browser.new_page()
        page.goto(server.url)
        page.fill("#key", "sesame")
        page.press("#key", "Tab")
        page.locator("#about", has_text="classify").wait_for()
    assert "sesame" not in "".join(server.log)


def test_without_a_key_it_answers_only_this_machine(shrunk_folder, monkeypatch):
    monkeypatch.setenv("HEADWISE_API_KEY", "")
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it bound"))
    with pytest.raises(headwise.InputError, match="--no-key"):
        headwise.serve(shrunk_folder, host="0.0.0.0")
    monkeypatch.undo()
    with steered(shrunk_folder) as server:
        assert server.call("/info", host="rebound.example:8000").status == 403
        assert server.call("/info", host="localhost:8000").status == 200


def test_drift_the_canary_and_the_log_of_texts(shrunk_folder, tmp_path):
    rows = make_rows(800, seed=21)
    canary = [(text, "billing") for text, _ in rows[:60]]  # a third are right
    flags = "--canary", write_csv(tmp_path / "c.csv", canary), "--canary-every", "1s"
    with started(shrunk_folder, *flags, "--log-texts", 0.5, prelude=NO_TORCH) as server:

        def drift_after(texts):
            for start in range(0, len(texts), 50):
                assert server.call("/", {"inputs": texts[start : start + 50]}).status == 200
            return server.call("/info").body["models"][0]["drift"]

        assert drift_after([text for text, _ in rows])["state"] == "steady"
        logged = [json.loads(line)["text"] for line in server.log if line.startswith("{")]
        assert 300 < len(logged) < 500 and {*logged} <= {*dict(rows)}
        assert not any("drifted" in line for line in server.log)
        levels = drift_after(["我在北京吃饭\nanna " * 20] * 400)["levels"]
        assert levels.keys() == {"labels", "confidence", "length", "embeddings"}
        assert min(levels.values()) > 1 and server.metric("drift", "length") == levels["length"]

        first = wait_for(lambda: server.metric("canary_timestamp_seconds"))
        wait_for(lambda: server.metric("canary_timestamp_seconds") > first)
        assert server.metric("canary_score", "accuracy") == pytest.approx(1 / 3, abs=0.1)
        assert server.metric("texts_total") == 1200


def test_gpu_gauges_appear_where_there_is_a_driver(monkeypatch):
    driver = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda n: n + 1,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=1000 * card),
        "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=25 * card),
    }
    for name, function in driver.items():
        monkeypatch.setattr(metrics.pynvml, name, function)
    values = [[sample.value for sample in gauge.samples] for gauge in metrics._gpu_gauges()]
    assert values == [[1000, 2000], [0.25, 0.5]]
