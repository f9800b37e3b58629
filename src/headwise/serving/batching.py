"""Runs the windows of many requests together. Nothing waits for a batch to fill."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import numpy as np

from headwise import console
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.runtime.running import Runner
from headwise.serving.refusal import Refusal

_STUCK_SECONDS = 120
_CROWDED_SECONDS = 0.05  # in a short lull, a batch on every thread would soon be in the way
_MOST_TOKENS = {False: 512, True: 16_384}  # a request waits for one batch of another's, at most


class Job:
    """One request's windows. Cancelling `outputs` drops those that have not run."""

    def __init__(self, runner: Runner, tokens: Windows) -> None:
        self.runner, self.tokens = runner, tokens
        self.outputs: Future[Floats] = Future()
        self.waiting: list[int] = np.argsort(tokens.lengths, kind="stable").tolist()  # last first
        self.finished: dict[int, Floats] = {}

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.outputs.set_exception(error)


Batch = list[tuple[Job, int]]


class Batcher:
    """Jobs take turns, a window at a time, so a long document does not hold up short texts."""

    def __init__(self, workers: int, note_batch: Callable[[int], None]) -> None:
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._running: Counter[Runner] = Counter()
        self._busy_since: dict[int, float] = {}
        self._note_batch, self._stopped, self._crowded_until = note_batch, False, 0.0
        for _ in range(workers):
            threading.Thread(target=self._work, name="batcher", daemon=True).start()

    @property
    def healthy(self) -> bool:
        earliest = min(list(self._busy_since.values()), default=time.monotonic())
        return not self._stopped and time.monotonic() - earliest < _STUCK_SECONDS

    @property
    def idle(self) -> bool:
        return not (self._jobs or self._busy_since)

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, runner: Runner, tokens: Windows) -> Future[Floats]:
        job = Job(runner, tokens)
        with self._changed:
            if self._stopped:
                raise Refusal(503, "The model's worker has stopped.")
            self._jobs.append(job)
            self._changed.notify()
        return job.outputs

    def stop(self, running: Batch | None = None) -> None:
        with self._changed:
            self._stopped = True
            for job in [*self._jobs, *(job for job, _ in running or ())]:
                job.fail(Refusal(503, "The model's worker has stopped."))
            self._jobs.clear()
            self._changed.notify_all()

    def _work(self) -> None:
        batch: Batch = []
        try:
            while True:
                with self._changed:
                    while not (self._stopped or (batch := self._take())):
                        self._changed.wait()
                    if self._stopped:
                        return
                    if self._running or self._jobs:
                        self._crowded_until = time.monotonic() + _CROWDED_SECONDS
                    runner, alone = batch[0][0].runner, time.monotonic() >= self._crowded_until
                    self._running[runner] += 1
                    if self._jobs:
                        self._changed.notify()
                self._busy_since[threading.get_ident()] = time.monotonic()
                self._note_batch(len(batch))
                self._run(runner, batch, alone)
                del self._busy_since[threading.get_ident()]
                with self._changed:
                    self._running -= Counter([runner])
                batch = []
                del runner  # or an idle worker would keep a replaced model in memory
        finally:
            self.stop(batch)

    def _take(self) -> Batch:
        """Windows for the runner of the first job that may run."""
        jobs = self._jobs = deque(job for job in self._jobs if not job.outputs.done())
        runner = next((j.runner for j in jobs if self._running[j.runner] < j.runner.workers), None)
        if runner is None:
            return []
        batch: Batch = []
        others = [job for job in jobs if job.runner is not runner]
        turns = deque(job for job in jobs if job.runner is runner)
        room = min(runner.token_budget, _MOST_TOKENS[runner.token_budget > 4096])
        while turns:
            job = turns[0]
            room -= int(job.tokens.lengths[job.waiting[-1]])
            if batch and room < 0:
                break
            batch.append((turns.popleft(), job.waiting.pop()))
            if job.waiting:
                turns.append(job)
        self._jobs = deque([*others, *turns])
        return batch

    def _run(self, runner: Runner, batch: Batch, alone: bool) -> None:
        batch.sort(key=lambda entry: -entry[0].tokens.lengths[entry[1]])
        starts = [job.tokens.token_runs.starts[n] for job, n in batch]
        lengths = np.array([job.tokens.lengths[n] for job, n in batch])
        ids = [j.tokens.ids[a : a + n] for (j, _), a, n in zip(batch, starts, lengths, strict=True)]
        firsts = np.array([job.tokens.firsts[n] for job, n in batch])
        try:
            outputs = runner(Windows(np.concatenate(ids), lengths, firsts), alone)
        except Exception as error:
            jobs = dict.fromkeys(job for job, _ in batch)
            if len(jobs) == 1:
                console.warn(f"The model failed on a request: {type(error).__name__}: {error}")
                batch[0][0].fail(Refusal(500, "The model failed on this input."))
            for job in jobs if len(jobs) > 1 else ():  # so that only the cause fails
                self._run(runner, [entry for entry in batch if entry[0] is job], alone)
            return
        ends = range(1, len(batch) + 1) if len(outputs) == len(batch) else lengths.cumsum().tolist()
        for (job, n), start, end in zip(batch, [0, *ends], ends, strict=False):
            job.finished[n] = outputs[start:end]
            if len(job.finished) == len(job.tokens.lengths):
                with suppress(InvalidStateError):
                    parts = [job.finished[n] for n in range(len(job.finished))]
                    job.outputs.set_result(np.concatenate(parts))
