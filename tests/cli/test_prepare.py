import sys

import pytest

from tests.downloads import LEVELS, LoopbackGreys, serving
from tests.running import run
from tests.tfds_builders import tfds

GREYS = ("fashion_mnist", "--data", "loopback_greys")


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    """The requests that reach the test's server."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving({"/levels.bin": LEVELS}) as (address, paths):
        monkeypatch.setattr(LoopbackGreys, "URL", f"{address}/levels.bin")
        yield paths


@pytest.mark.slow
def test_only_prepare_downloads_and_only_once_and_then_training_works(asked, tmp_path):
    train = (
        "train",
        *GREYS,
        "--set",
        "batch_size=4",
        "--set",
        "budget=40",
        "--out",
        tmp_path / "a",
    )
    refused = run(*train)
    assert (refused.code, asked) == (2, [])
    assert "echo-bench prepare" in refused.stderr

    first = run("prepare", *GREYS, "--json")
    assert first.json["examples"] == {"train": 36, "validation": 4}
    assert first.json["classes"] == ["even", "odd"]
    assert "Generating train examples" in first.stderr
    assert list(tmp_path.glob("tfds/loopback_greys/1.0.0/*.array_record-*"))

    again = run("prepare", *GREYS)
    assert "ready: 36 train examples, 4 validation examples, 2 classes." in again.stdout
    assert run(*train, "--json").json["trial"]["curve"]["step"][-1] == 10
    assert asked == ["/levels.bin"]


def test_a_workload_may_need_several_data_sets(tmp_path):
    manual = tmp_path / "tfds/downloads/manual"
    manual.mkdir(parents=True)
    (manual / "levels.bin").write_bytes(bytes(range(100, 120)))
    (tmp_path / "two.py").write_text(
        "from echo_bench import Data, Workload\n"
        "from echo_bench.data.images import load_images\n"
        "def data(path):\n"
        "    names = ('loopback_greys', 'manual_greys')\n"
        "    return Data(*(load_images(None, name, 4, 4).train for name in names))\n"
        "workload = Workload(data=data, model=lambda data: None, target=1, budget=128)\n"
    )
    sizes = run("prepare", tmp_path / "two.py", "--json").json["examples"]
    assert sizes == {"train": 36, "validation": 18}


def test_imagenet_without_tensorflow_lists_what_to_install_and_download(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    # Whatever goes wrong here, a real builder must not reach its real host.
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", None)
    result = run("prepare", "imagenet")
    assert (result.code, result.stdout) == (2, "")
    for words in ("'.[tensorflow]'", f"{tmp_path}/tfds/downloads/manual", "img_val.tar"):
        assert words in result.stderr


def test_what_was_understood_is_shown(tmp_path):
    for folder, count in {"trainset": 3, "val_set": 1, "testset": 2}.items():
        for name in (f"{x}/{n}.pgm" for x in ("daisy", "roses") for n in range(count)):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(b"P5 1 1 255 " + folder[0].encode())
    (tmp_path / "plot.py").touch()
    assert run("prepare", "fashion_mnist", "--data", tmp_path, "--json").json["notes"] == [
        "Training: 6 examples from trainset/.",
        "Validation: 2 examples from val_set/.",
        "Test: 4 examples from testset/.",
        "Classes (2): daisy, roses.",
        "Files beside the data are not read: plot.py.",
    ]


def test_a_users_files_are_checked_with_the_options_that_are_set(tmp_path):
    for name in ("a/1.pgm", "a/2.pgm", "b/1.pgm", "b/2.pgm", "b/3.pgm"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(
            b"" if name == "b/3.pgm" else b"P5 2 1 255 " + name[:3:2].encode()
        )
    refused = run("prepare", "fashion_mnist", "--data", tmp_path)
    assert refused.code == 2
    assert f"{tmp_path}/b/3.pgm" in refused.stderr
    skipped = run("prepare", "fashion_mnist", "--data", tmp_path, "--set", "skip_unreadable=true")
    assert skipped.code == 0
    assert "Unreadable images skipped: 1" in skipped.stderr
