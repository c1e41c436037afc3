"""Reads in threads, and decodes in processes, which the interpreter's lock does not hold up.

The standard pools do not fit. They run the user's main script again, and they pass all results
through one pipe and one thread. Here each calling thread has a process and a socket to itself.
"""

import atexit
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from echo_bench import machine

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


def call(workers: int, function: Callable[..., R], *arguments: Any) -> R:
    """`function(*arguments)`, for one of `workers` threads. A single one needs no process."""
    if workers < 2:
        return function(*arguments)
    with _pool.cores:
        process = _pool.take()
        result, error = process.call(function, arguments)
        _pool.idle.append(process)
    if error:
        raise error
    return result


def start(workers: int) -> None:
    """Has the processes for so many threads ready, so that no clock counts their start."""
    if workers > 1:
        ready = [_pool.take() for _ in range(min(workers, machine.cores()))]
        for process in ready:
            process.call(bool, ())
        _pool.idle += ready


class _Process:
    """It ends when its socket closes, and so with this process, even if that is killed."""

    def __init__(self) -> None:
        own, other = socket.socketpair()
        with own, other:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=other.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the trainer, which may need more data.
            )
            self._channel = own.makefile("rwb")

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            _send(self._channel, (function, arguments))
            return _receive(self._channel)
        except (EOFError, OSError) as error:
            raise OSError(
                f"A process that decodes data ended with code {self.close()}. If the machine ran "
                "out of memory, lower `workers`."
            ) from error

    def close(self) -> int:
        with suppress(OSError):
            self._channel.close()
        return self._child.wait()


class _Pool:
    def __init__(self) -> None:
        self.empty()

    def empty(self) -> None:
        self.idle: list[_Process] = []
        self.cores = threading.Semaphore(machine.cores())

    def take(self) -> _Process:
        with suppress(IndexError):
            return self.idle.pop()
        return _Process()

    def close(self) -> None:
        while self.idle:
            self.idle.pop()._channel.close()


def _send(channel: Any, value: Any) -> None:
    """Arrays follow the pickle as they are, so that neither side copies them under the lock."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, 5, buffer_callback=arrays.append)
    parts = [memoryview(rest), *(array.raw() for array in arrays)]
    channel.write(np.array([len(parts), *map(len, parts)], np.int64).data)
    channel.writelines(parts)
    channel.flush()


def _receive(channel: Any) -> Any:
    def take(size: int) -> np.ndarray:
        if channel.readinto(part := np.empty(size, np.uint8)) < size:
            raise EOFError
        return part

    sizes = take(8 * take(8).view(np.int64)[0]).view(np.int64)
    rest, *arrays = (take(size).data for size in sizes)
    return pickle.loads(rest, buffers=arrays)


def _serve() -> None:
    # A cluster signals all of a job's processes, and the trainer then still has to reach a pause.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, OSError), socket.socket(fileno=0).makefile("rwb") as channel:
        while True:
            function, arguments = _receive(channel)
            result = failure = None
            try:
                result = function(*arguments)
            except Exception as error:
                failure = error
            _send(channel, (result, failure))


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.empty)

if __name__ == "__main__":
    _serve()
