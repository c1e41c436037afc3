import json

import pytest

from tests.data.images.test_folders import two_classes, write
from tests.running import run, sets


@pytest.mark.slow
def test_a_study_of_an_earlier_reader_goes_on_only_with_the_same_examples(tmp_path):
    data, out = write(tmp_path / "data", two_classes(4, "train/")), tmp_path / "study"
    options = sets(budget=16, batch_size=4, buffer_size=4, steps_per_call=1, target=0.1)
    sweep = ["sweep", "fashion_mnist", "--data", data, "--arms", "none", *options, "--out", out]
    sweep += ["--trials", "1", "--searches", "1"]
    assert "Training: 7 examples from train/." in run(*sweep).stderr

    write(data, two_classes(1, "extra/"))
    study = json.loads((out / "study.json").read_text())
    for cell in study["cells"]:
        del cell["fingerprints"]["reader"], cell["settings"]["splits"]
    (out / "study.json").write_text(json.dumps(study))
    refused = run(*sweep, *sets(splits="extra:validation", allow_overlap=True))
    assert (refused.code, "now read differently" in refused.stderr) == (2, True)
    assert run("status", out).code == 0
    assert run(*sweep, *sets(splits="extra:skip")).code == 0
