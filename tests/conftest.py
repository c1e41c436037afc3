import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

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
