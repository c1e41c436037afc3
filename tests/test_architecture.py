"""Holds what docs/architecture.md says of the code."""

import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import echo_bench
from echo_bench.training.program import Program
from tests.echoing.test_own_policy import UNIFORM
from tests.running import BLOBS, run

PACKAGE = Path(echo_bench.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()


def test_the_page_walks_the_real_path_from_sweep_to_the_compiled_step(tmp_path, monkeypatch):
    stacks, original = [], Program.__init__

    def watched(self, *arguments):
        original(self, *arguments)
        advance = self.advance
        self.advance = lambda *x: stacks.append(inspect.stack(0)) or advance(*x)

    monkeypatch.setattr(Program, "__init__", watched)
    run("sweep", BLOBS, "--arms", "none", "--trials", 1, "--searches", 1, "--out", tmp_path)
    ours = [x for x in reversed(stacks[-1]) if Path(x.filename).is_relative_to(PACKAGE)]
    path = [(str(Path(x.filename).relative_to(PACKAGE)), x.frame.f_code.co_qualname) for x in ours]
    path = path[path.index(("api/sweep.py", "sweep")) :]
    assert len(path) <= 6
    assert re.findall(r"^\d\. `([\w.]+)` in `([\w/.]+)`", PAGE, re.MULTILINE)[: len(path)] == [
        (function, file) for file, function in path
    ]


def test_nothing_looks_into_its_callers_frame():
    sources = "".join(x.read_text() for x in (PACKAGE / "echoing").rglob("*.py"))
    assert not re.search(r"_getframe|currentframe|inspect\.stack", sources)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "echo_bench", ignore=lambda *_: ["__pycache__"])


def change(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_policy_is_one_file_and_one_line(copy):
    source = UNIFORM.replace("policy = Uniform()", "Uniform.name, POLICY = 'uniform', Uniform()")
    (copy / "echoing/policies/uniform.py").write_text(source)
    change(copy / "echoing/policies/__init__.py", '"spaced"', '"spaced", "uniform"')
    stream = "echo_bench.echo([numpy.arange(2), numpy.arange(2, 5)], 2, policy='uniform')"
    batches = python(
        copy.parent, "-c", f"import echo_bench, numpy; print([x.tolist() for x in {stream}])"
    )
    assert [batch[0] for batch in batches[2:]] == [2, 3, 4]
    command = ["-m", "echo_bench", "train", BLOBS, "--arm", "uniform:2", "--out", "out", "--json"]
    curve = python(copy.parent, *command)["trial"]["curve"]
    assert curve["reads"] == [min(8 * step, 400) for step in curve["step"]]


@pytest.mark.slow
def test_a_setting_is_one_line_and_leaves_stored_studies_open(copy):
    small = ["sweep", BLOBS, "--arms", "none", "--trials", 1, "--searches", 1]
    assert run(*small, "--out", copy.parent / "old").code == 0
    line = '    mixup: float = setting(number, 0.0, "How much to mix examples.")\n'
    change(copy / "settings.py", "    seed: int =", line + "    seed: int =")
    command = ["-m", "echo_bench", *small, "--json", "--out"]
    assert python(copy.parent, *command, "old")["finished"]
    cells = python(copy.parent, *command, "new", "--grid", "mixup=0,2e-1", "--dry-run")["cells"]
    assert [cell["label"] for cell in cells] == ["none mixup=0.0", "none mixup=0.2"]
