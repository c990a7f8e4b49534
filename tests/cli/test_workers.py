"""Workers give what a plain loop would."""

import os

import pytest

from mirtool.pipeline import workers
from mirtool.pipeline.workers import map_in_workers


@pytest.mark.parametrize("count", [0, 1, 2, 5000])
@pytest.mark.parametrize("size", [lambda item: 0, lambda item: 1, lambda item: 10 ** (item % 7)])
def test_results_come_in_order_whatever_the_sizes(count, size):
    assert list(map_in_workers(str, range(count), 9, size)) == list(map(str, range(count)))


def test_a_result_may_be_larger_than_a_pipe():
    assert [len(data) for data in map_in_workers(bytes, [3_000_000, 1, 2_000_000], 2)] == [3_000_000, 1, 2_000_000]


@pytest.mark.parametrize("forks", sorted({False, workers._CAN_FORK}))
def test_an_error_comes_in_its_turn(forks, monkeypatch):
    monkeypatch.setattr(workers, "_CAN_FORK", forks)
    results = []
    with pytest.raises(ValueError, match="first"):
        results.extend(map_in_workers(int, [*map(str, range(301)), "first", *["second"] * 300], 2))
    assert results == list(range(301))


@pytest.mark.skipif(not workers._CAN_FORK, reason="needs fork")
def test_results_that_nobody_waits_for_leave_no_process():
    results = map_in_workers(lambda _: os.getpid(), range(100), 2)
    worker = next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
