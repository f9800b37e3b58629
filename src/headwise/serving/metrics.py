"""What the server tells Prometheus, and its own page."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import prometheus_client as prometheus
import pynvml
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from headwise.serving.models import Models

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_RECENT_SECONDS, _MOST_RECENT = 60, 20_000
_MODEL = ["model", "version"]


def _gauge(name: str, meaning: str, labels: list[str], samples: Any) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"headwise_{name}", meaning, labels=labels)
    for *values, value in samples:
        family.add_metric(values, value)
    return family


def _gpu_gauges() -> Iterator[GaugeMetricFamily]:
    with suppress(pynvml.NVMLError):  # no driver
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        handles = {str(n): card for n, card in enumerate(cards)}
        used = [(n, pynvml.nvmlDeviceGetMemoryInfo(card).used) for n, card in handles.items()]
        yield _gauge("gpu_memory_bytes", "GPU memory in use", ["gpu"], used)
        rates = {n: pynvml.nvmlDeviceGetUtilizationRates(card) for n, card in handles.items()}
        busy = [(n, rate.gpu / 100) for n, rate in rates.items()]
        yield _gauge("gpu_use", "Share of the time that the GPU is busy", ["gpu"], busy)


class Metrics(Collector):
    def __init__(self, models: Models, queued: Callable[[], int]) -> None:
        self._models, self._queued, self._began = models, queued, time.monotonic()
        self._recent: deque[tuple[float, float]] = deque(maxlen=_MOST_RECENT)
        self.registry = prometheus.CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "headwise", "registry": self.registry}
        self._requests = prometheus.Counter(
            "requests", "Requests for answers", [*_MODEL, "route", "status"], **ours
        )
        self._seconds = prometheus.Histogram(
            "request_seconds", "Time to an answer", _MODEL, buckets=_SECONDS, **ours
        )
        self.texts = prometheus.Counter("texts", "Texts answered", _MODEL, **ours)
        self.abstentions = prometheus.Counter(
            "abstentions", "Texts abstained on", [*_MODEL, "reason"], **ours
        )
        self.batch_size = prometheus.Histogram(
            "batch_size", "Windows in a batch", buckets=[2**n for n in range(10)], **ours
        )
        prometheus.ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def note_request(self, model: tuple[str, str], route: str, status: int, seconds: float) -> None:
        self._requests.labels(*model, route, status).inc()
        if status == 200:
            self._seconds.labels(*model).observe(seconds)
            self._recent.append((time.monotonic(), seconds))

    def recent(self) -> dict[str, Any]:
        """Of the answers in the last minute."""
        now, entries = time.monotonic(), list(self._recent)
        start = max(now - _RECENT_SECONDS, self._began)
        start = max(start, entries[0][0]) if len(entries) == _MOST_RECENT else start
        times = [1000 * seconds for at, seconds in entries if at >= start]
        quantiles = {
            f"p{n}_ms": float(np.percentile(times, n)) if times else None for n in (50, 95, 99)
        }
        return {"rate": len(times) / max(now - start, 1), "queued": self._queued(), **quantiles}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        every = [(s.name, s.version, s) for s in self._models.served.values()]
        yield _gauge("queue_requests", "Requests under way", [], [(self._queued(),)])
        yield _gauge("model_info", "A served model", _MODEL, [(*key, 1) for *key, _ in every])
        refused = [(n, v, s.refused_replacement is not None) for n, v, s in every]
        yield _gauge("replacement_refused", "Its folder holds a broken model", _MODEL, refused)
        levels = [(n, v, *level) for n, v, s in every for level in s.drift.levels.items()]
        yield _gauge("drift", "Change; above 1 is an alarm", [*_MODEL, "signal"], levels)
        scores = [(n, v, *m) for n, v, s in every for m in s.canary.get("metrics", {}).items()]
        yield _gauge("canary_score", "On the canary file", [*_MODEL, "metric"], scores)
        times = [(n, v, s.canary["time"]) for n, v, s in every if s.canary]
        yield _gauge("canary_timestamp_seconds", "When it was scored", _MODEL, times)
        yield from _gpu_gauges()
