"""Refuses inputs that a new pod, with its empty disks, would not find."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from echo_bench import catalog
from echo_bench.cluster.job import Job
from echo_bench.cluster.sources import is_file
from echo_bench.errors import InputError
from echo_bench.storage.files import is_url

_COPY = (
    "Copy the data to a bucket with `gcloud storage rsync --recursive`, and give its gs:// path."
)


def check_reachable(job: Job) -> None:
    config = job.request.config
    for flag, path in (("--data", config["data"]), ("--from", job.options.get("--from"))):
        if path and not is_url(path):
            raise InputError(f"{flag} {path} is not in a bucket, so pods cannot read it. {_COPY}")
    for key, value in config.items():
        if key not in job.changes and str(value).startswith("/") and is_file(str(value)):
            raise InputError(
                f"{key} is {value}, a file on this machine only. "
                f"Name it on the command line, which sends it: --set {key}={value}"
            )


def check_data_given(job: Job) -> None:
    """Tries a built-in workload without --data as a pod would. A user's might load a great deal."""
    request = job.request
    if request.config["data"] or request.path not in catalog.WORKLOADS.entries().values():
        return
    with _nothing_prepared():
        try:
            request.workload.load_data(None, request.config)
        except InputError as error:
            raise InputError(f"{request.name} needs --data on a new pod. {_COPY}") from error


@contextmanager
def _nothing_prepared() -> Iterator[None]:
    before = os.environ.get("TFDS_DATA_DIR")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TFDS_DATA_DIR"] = empty
        try:
            yield
        finally:
            del os.environ["TFDS_DATA_DIR"]
            os.environ.update({} if before is None else {"TFDS_DATA_DIR": before})
