"""`map` in threads, for endless input."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_threads(
    function: Callable[[T], R], tasks: Iterable[T], workers: int
) -> Generator[R, None, None]:
    """The results in order. The threads run a little ahead, and stop when this is closed."""
    if not workers:
        yield from map(function, tasks)
        return
    pool = ThreadPoolExecutor(workers, "echo-bench read")
    try:
        started = (pool.submit(function, task) for task in tasks)
        under_way = deque(itertools.islice(started, 2 * workers))
        while under_way:
            yield under_way.popleft().result()
            under_way.extend(itertools.islice(started, 1))
    finally:
        pool.shutdown(cancel_futures=True)
