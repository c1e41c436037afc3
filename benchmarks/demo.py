"""The demo's time and peak memory, and the time of `--help`.

python benchmarks/demo.py
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "echo_bench", *arguments], check=True, capture_output=True
    )
    return time.perf_counter() - start


def main() -> None:
    print(f"--help: {statistics.median(seconds('--help') for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        elapsed = seconds("demo", "--out", folder)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"demo: {elapsed:.1f} s, {peak * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
