import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from tests import buckets

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DATA_VARIABLE = "ECHO_BENCH_TEST_DATA"


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECHO_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        # Many tests compile the same few programs, some in processes of their own.
        compiled = {"compilation_cache_dir": str(tmp_path_factory.mktemp("compiled"))}
        for name, value in (compiled | {"persistent_cache_min_compile_time_secs": 0}).items():
            jax.config.update(f"jax_{name}", value)
            patch.setenv(f"JAX_{name.upper()}", str(value))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are not part of the repository."""
    if DATA_VARIABLE not in os.environ:
        pytest.skip(f"{DATA_VARIABLE} does not name a folder of public data sets")
    return Path(os.environ[DATA_VARIABLE])


@pytest.fixture(scope="session")
def _bucket_server():
    with ExitStack() as stack:
        yield cache(lambda scheme: stack.enter_context(buckets.serving(scheme)))


@pytest.fixture(params=["s3", "gs"])
def bucket(request, _bucket_server, monkeypatch, tmp_path_factory):
    """An empty bucket on a loopback server, with an empty cache folder."""
    home = tmp_path_factory.mktemp("home")
    return buckets.new_bucket(request.param, _bucket_server(request.param), monkeypatch, home)
