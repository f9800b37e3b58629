"""How the server's batches are sized and interleaved."""

import threading

import numpy as np
import pytest
from servers import Steered, wait_for

from headwise.data.tokens import Windows
from headwise.runtime.searching import Searcher
from headwise.serving.batching import Batcher

LONG, SHORT = Windows.of([[1] * 64] * 64), Windows.of([[1] * 4])


@pytest.fixture
def batcher():
    yield (batcher := Batcher(1, lambda size: None))
    batcher.stop()


def test_batches_are_large_until_a_short_request_waits(batcher):
    runner = Steered(lambda batch: batch.lengths[:, None])
    runner.token_budget = 2048
    long = batcher.submit(runner, LONG)
    wait_for(lambda: runner.batches)
    short = batcher.submit(runner, SHORT)
    runner.permits.release(100)
    assert long.result(60).sum() == 4096 and short.result(60).sum() == 4
    first, *rest = map(sum, runner.batches)
    assert first == 2048 and max(rest) == 512


class Endless(Searcher):
    """Writes a long batch until it is told to stop."""

    workers, token_budget = 1, 4096

    def __init__(self):
        self.sizes, self.stop = [], threading.Event()

    def __call__(self, batch, alone, between_steps):
        self.sizes.append(len(batch.ids))
        while len(batch.ids) > 4 and not self.stop.wait(0.001):
            between_steps()
        return np.asarray(batch.lengths)


def test_long_writing_pauses_for_short_requests_and_ends_when_its_caller_leaves(batcher):
    writer = Endless()
    long = batcher.submit(writer, LONG)
    wait_for(lambda: writer.sizes)
    for _ in range(2):
        assert batcher.submit(writer, SHORT).result(60).tolist() == [4]
    assert writer.sizes == [4096, 4, 4] and long.cancel()
    wait_for(lambda: batcher.idle)
    writer.stop.set()
    assert len(batcher.submit(writer, LONG).result(60)) == 64
