"""Whether the data would fit a cache on this machine."""

import shutil

from echo_bench.data.cache import cache_folder, caching_in
from echo_bench.data.origins import remote_bytes
from echo_bench.echoing.buffer import row_bytes
from echo_bench.echoing.memory import host_memory
from echo_bench.errors import format_bytes
from echo_bench.profiling.subjects import LoaderSubject, WorkloadSubject
from echo_bench.storage.files import is_url


def how_to_cache(subject: WorkloadSubject | LoaderSubject) -> str | None:
    """The sentence that says where the data fits, if it does."""
    if isinstance(subject, LoaderSubject):
        size, how = subject.decoded_bytes, "before any augmentation"
    else:
        train, how = subject.trainer.train, "as the arm cache does"
        size = train.size and train.size * row_bytes(train.sample.values())
    if size and size <= host_memory() / 2:
        return f"Keep the decoded data ({format_bytes(size)}) in memory, {how}."
    if isinstance(subject, WorkloadSubject) and is_url(data := subject.execution.data or ""):
        with caching_in(subject.execution.cache):
            if 0 < (size := remote_bytes(data)) <= shutil.disk_usage(cache_folder()).free:
                return f"Keep the data ({format_bytes(size)}) on a local disk, as --cache DIR does."
    return None
