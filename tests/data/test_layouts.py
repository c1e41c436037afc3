import json

import pytest

from tests.data.layouts import LAYOUTS, PINS, observe


@pytest.mark.parametrize("name", LAYOUTS)
def test_clean_data_gives_the_examples_and_splits_of_release_984cac0(name, tmp_path):
    assert observe(name, tmp_path) == json.loads(PINS.read_text())[name]
