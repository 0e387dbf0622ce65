import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from auricle.core.batching import CallBatcher


def test_batches_have_one_key_and_results_reach_their_callers():
    batches = []

    def double_all(numbers):
        batches.append(numbers)
        time.sleep(0.02)
        return [2 * number for number in numbers]

    batcher = CallBatcher(double_all, max_concurrent_calls=2, max_batch_size=3)
    with ThreadPoolExecutor(16) as executor:
        results = list(executor.map(lambda number: batcher.run_request(number % 2, number), range(60)))
    assert results == list(range(0, 120, 2))
    assert max(map(len, batches)) == 3
    assert all(len({number % 2 for number in batch}) == 1 for batch in batches)


def test_error_reaches_every_caller_and_frees_the_call():
    def invert_all(numbers):
        time.sleep(0.02)
        return [1 / number for number in numbers]

    batcher = CallBatcher(invert_all, max_concurrent_calls=1, max_batch_size=8)
    with ThreadPoolExecutor(4) as executor:
        for future in [executor.submit(batcher.run_request, "key", 0) for _ in range(4)]:
            with pytest.raises(ZeroDivisionError):
                future.result()
    assert batcher.run_request("key", 4) == 0.25
