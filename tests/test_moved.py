import importlib
import subprocess
import sys

import pytest

from echo_bench.moved import MOVED


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "from echo_bench.data.shift import shift as found",
        "from echo_bench.data import shift; found = shift.shift",
        "import echo_bench.data.shift; found = echo_bench.data.shift.shift",
    ],
)
def test_each_form_of_import_finds_a_moved_module_in_a_new_process(statement):
    check = "from echo_bench.data.images.shift import shift; assert found is shift"
    subprocess.run([sys.executable, "-c", f"{statement}; {check}"], check=True)


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_name_gives_the_very_module_of_the_new_name(old, new):
    module = importlib.import_module(old)
    assert module is importlib.import_module(new)
    assert module.__spec__.name == new


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("echo_bench.data.shifted")
