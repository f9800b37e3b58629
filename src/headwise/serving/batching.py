"""Runs the windows of many requests together. Nothing waits for a batch to fill."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress

import numpy as np

from headwise import console
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.runtime.running import Runner
from headwise.runtime.searching import Searcher
from headwise.serving.refusal import Refusal

_STUCK_SECONDS = 120
_CROWDED_SECONDS = 0.05  # in a short lull, a batch on every thread would soon be in the way
_HURRIED_SECONDS = 10  # after a short request has had to wait, batches stay small this long
_SMALL_BATCH = {False: 512, True: 16_384}  # tokens, on a CPU and on a GPU


def _small_batch(runner: Runner) -> int:
    return _SMALL_BATCH[runner.token_budget > 4096]


class Job:
    """One request's windows. Cancelling `outputs` drops those that have not run."""

    def __init__(self, runner: Runner, tokens: Windows) -> None:
        self.runner, self.tokens = runner, tokens
        self.outputs: Future[Floats] = Future()
        self.waiting: list[int] = np.argsort(tokens.lengths, kind="stable").tolist()  # last first
        self.finished: dict[int, Floats] = {}
        self.is_short = len(tokens.ids) <= _small_batch(runner)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.outputs.set_exception(error)


Batch = list[tuple[Job, int]]


class Batcher:
    """Jobs take turns, a window at a time, so a long document does not hold up short texts.
    Batches are as large as a file's only while no short request is about."""

    def __init__(self, workers: int, note_batch: Callable[[int], None]) -> None:
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._running: Counter[Runner] = Counter()
        self._busy_since: dict[int, float] = {}
        self._note_batch, self._stopped, self._crowded_until = note_batch, False, 0.0
        self._hurried_until = 0.0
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
            if job.is_short and not self.idle:
                self._hurried_until = time.monotonic() + _HURRIED_SECONDS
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

    def _take(self, in_a_pause: bool = False) -> Batch:
        """Windows for the runner of the first job that may run."""
        jobs = self._jobs = deque(job for job in self._jobs if not job.outputs.done())
        ready = [job for job in jobs if self._running[job.runner] < job.runner.workers]
        if not (ready := [job for job in jobs if job.is_short] if in_a_pause else ready):
            return []
        runner, batch = ready[0].runner, Batch()
        turns = deque(job for job in ready if job.runner is runner)
        if isinstance(runner, Searcher):  # its long batches pause for the short ones
            turns = deque(job for job in turns if job.is_short == ready[0].is_short)
        chosen, room = {*turns}, runner.token_budget
        others = [job for job in jobs if job not in chosen]
        hurried = time.monotonic() < self._hurried_until and not isinstance(runner, Searcher)
        if hurried or any(job.is_short for job in turns):
            room = min(room, _small_batch(runner))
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

    def _pauses(self, batch: Batch, alone: bool) -> Callable[[], None]:
        """What is done between the steps of writing. Short requests get up to half of the time."""
        jobs, due = {job for job, _ in batch}, 0.0

        def pause() -> None:
            nonlocal due
            if all(job.outputs.done() for job in jobs):
                raise CancelledError
            began = self._busy_since[threading.get_ident()] = time.monotonic()
            with self._changed:
                short = [] if batch[0][0].is_short or began < due else self._take(in_a_pause=True)
            if short:
                self._note_batch(len(short))
                self._run(short[0][0].runner, short, alone)
                due = 2 * time.monotonic() - began

        return pause

    def _run(self, runner: Runner, batch: Batch, alone: bool) -> None:
        batch.sort(key=lambda entry: -entry[0].tokens.lengths[entry[1]])
        starts = [job.tokens.token_runs.starts[n] for job, n in batch]
        lengths = np.array([job.tokens.lengths[n] for job, n in batch])
        ids = [j.tokens.ids[a : a + n] for (j, _), a, n in zip(batch, starts, lengths, strict=True)]
        firsts = np.array([job.tokens.firsts[n] for job, n in batch])
        windows = Windows(np.concatenate(ids), lengths, firsts)
        try:
            if isinstance(runner, Searcher):
                outputs = runner(windows, alone, self._pauses(batch, alone))
            else:
                outputs = runner(windows, alone)
        except CancelledError:
            return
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
