import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from echo_bench.data import processes
from echo_bench.data.checks import Unreadable
from echo_bench.data.images.decode import open_image


def test_several_workers_call_in_another_process_and_one_in_this():
    assert processes.call(2, os.getpid) != os.getpid() == processes.call(1, os.getpid)


def test_large_arrays_come_back_whole_and_can_be_written():
    values = processes.call(2, np.arange, 3_000_000)
    values += 1
    assert np.array_equal(values, np.arange(1, 3_000_001))


def test_an_error_comes_back_as_it_was():
    with pytest.raises(Unreadable, match=r"Cannot read a\.png: it is") as error:
        processes.call(2, open_image, b"", "a.png")
    assert error.value.args[0] == "a.png"


def test_a_process_that_dies_is_reported_and_replaced():
    with pytest.raises(OSError, match="ended with code 7"):
        processes.call(2, os._exit, 7)
    assert processes.call(2, abs, -1) == 1


def test_a_script_runs_once_and_its_kill_leaves_no_process(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, sys\n"
        "from echo_bench.data import processes\n"
        "processes.call(2, exec, 'import sys, echo_bench.data.images, echo_bench.data.text')\n"
        "print(processes.call(2, eval, '(os.getpid(), \"jax\" in sys.modules)'), flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    # The child holds the pipe too, so this returns only once it has ended.
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    child, has_jax = done.stdout.strip("()\n").split(", ")
    assert has_jax == "False"
    assert not psutil.pid_exists(int(child)) or psutil.Process(int(child)).memory_info().rss == 0
