"""Keras, the manual's recipes and the example."""

import shutil

import pytest

from tests.peers.launching import launch
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras(tmp_path, backend):
    (results,) = launch("with_keras.py", tmp_path, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path))
    assert results == dict.fromkeys(results, [[2] * 10, [4] * 10])  # noqa: RUF024


def test_the_manuals_recipes_run(tmp_path):
    (script := tmp_path / "recipes.py").write_text(
        "\n".join([*blocks("docs/trainers.md", "python"), "print(1)"])
    )
    assert launch(script, tmp_path, KERAS_HOME=str(tmp_path), KERAS_BACKEND="torch") == [1]


def test_the_example_trains_on_photos_from_a_server(tmp_path, real_data):
    for folder in (real_data / "flowers-128").glob("*/"):
        (tmp_path / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:30]:
            shutil.copy(photo, tmp_path / "photos" / folder.name)
    arguments = [tmp_path / "photos", "--seeds=1", "--epochs=1", "--target=1"]
    script = ROOT / "examples/lightning_photos.py"
    (echoed,) = launch(script, tmp_path, arguments=arguments, PYTHONPATH=str(ROOT))
    assert (echoed["steps"], echoed["reads"]) == (16, 128)
