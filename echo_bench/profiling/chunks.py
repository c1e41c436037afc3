"""Finds a loader that reads a chunked store, such as an HDF5 or Zarr array, a row at a time."""

import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from echo_bench.profiling.stages import seconds_per_call


class ChunkedReads(NamedTuple):
    """`share` of a loader's time goes to the stores. By whole chunks, a row takes `row_seconds`."""

    share: float
    rows: int
    row_seconds: float


def chunked_reads(read: Callable[[], object], seconds: float) -> ChunkedReads | None:
    """Profiles calls of `read`, and sees the stores that it indexes in this thread."""
    # By shape and chunks, since a loader may open its store anew for each example.
    by_chunk: dict[tuple[object, tuple[int, ...]], float] = {}
    inside: FrameType | None = None
    since = in_stores = ours = 0.0

    def watch(frame: FrameType, event: str, _: object) -> None:
        nonlocal inside, since, in_stores, ours
        if event == "return" and frame is inside:
            inside, in_stores = None, in_stores + time.perf_counter() - since
        elif event == "call" and not inside and frame.f_code.co_name == "__getitem__":
            store: Any = frame.f_locals.get("self")
            start = time.perf_counter()
            if chunks := _chunks(store):
                if (key := (store.shape, chunks)) not in by_chunk:
                    by_chunk[key] = _row_seconds(store, chunks[0])
                inside = frame
            ours += (since := time.perf_counter()) - start

    before, start = sys.getprofile(), time.perf_counter()
    sys.setprofile(watch)
    try:
        seconds_per_call(read, seconds)
    finally:
        sys.setprofile(before)
    if not by_chunk:
        return None
    share = in_stores / (time.perf_counter() - start - ours)
    _, slowest = max(by_chunk, key=by_chunk.__getitem__)
    return ChunkedReads(share, slowest[0], sum(by_chunk.values()))


def _chunks(store: Any) -> tuple[int, ...]:
    if not (hasattr(type(store), "chunks") and hasattr(type(store), "shape")):
        return ()
    chunks = store.chunks
    return chunks if isinstance(chunks, tuple) and isinstance(chunks[0], int) else ()


def _row_seconds(store: Any, rows: int) -> float:
    """From a few chunks at different places. A chunk of many megabytes is read in part."""
    size = min(rows, max(2**23 * store.shape[0] // store.nbytes, 1))
    starts = range(0, store.shape[0], rows * max(store.shape[0] // rows // 4, 1))
    begin = time.perf_counter()
    count = sum(len(store[start : start + size]) for start in starts)
    return (time.perf_counter() - begin) / count
