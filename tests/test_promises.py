"""What every later version must keep: the public interface, and the stored study."""

import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import typer

import echo_bench
from echo_bench.cli.app import app
from echo_bench.tuning.config import CELL, EXECUTION, EXTENT
from tests.running import contents, run, sets

STORED = Path(__file__).with_name("stored")
INTERFACE = json.loads((STORED / "interface.json").read_text())


@pytest.mark.parametrize("name", INTERFACE["parameters"])
def test_a_public_name_keeps_its_parameters_and_their_order(name):
    promised = INTERFACE["parameters"][name].split()
    present = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert [each for each in present if each in promised] == promised


def test_commands_keep_their_options_and_studies_their_settings():
    for name, promised in INTERFACE["options"].items():
        command = typer.main.get_command(app)
        for word in name.split():
            command = command.commands[word]
        present = {flag for x in command.params for flag in (*x.opts, *x.secondary_opts)}
        assert set(promised.split()) <= present, name
    assert set(INTERFACE["settings"].split()) <= {*CELL, *EXECUTION, *EXTENT}


def test_the_stored_study_opens_whole():
    study = echo_bench.load(STORED / "format-1")
    assert study.trials.status.value_counts().to_dict() == {"reached": 7, "pruned": 5}
    assert list(study.cells.fresh_examples_mean[:3]) == [160, 80, 160]
    assert [cell["confirmed"]["reruns"] for cell in study.summary["cells"][:3]] == [2, 2, 2]
    assert study.summary["environments"][0]["packages"]["echo-bench"] == "0.1.0"
    assert not any("cannot be read" in text for text in study.summary["warnings"])


def test_the_stored_study_goes_on_from_its_checkpoint(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "study")
    before = {
        x: content for x, content in contents(folder / "cells").items() if x.suffix == ".json"
    }
    command = ["sweep", STORED / "workload.py", *sets(target=0.8, eval_every=10), "--out", folder]
    result = run(*command, "--json")
    assert result.json["finished"]
    assert "damaged" not in result.stderr
    assert before.items() <= contents(folder / "cells").items()
    # Only the checkpoint knows of the time that its first four steps took.
    trial = json.loads((folder / "cells/before_augment-2/search-00/trial-000.json").read_text())
    assert trial["curve"]["seconds"][0] > 0.0161
