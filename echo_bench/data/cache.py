"""Where things derived from data are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$ECHO_BENCH_CACHE`, or `echo-bench` in the user's cache folder. Created if missing."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("ECHO_BENCH_CACHE") or home / "echo-bench")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
