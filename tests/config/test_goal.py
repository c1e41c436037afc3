"""The way in which a metric improves."""

import pytest

from echo_bench.config.request import resolve
from echo_bench.models.ssd.metrics import METRICS
from echo_bench.settings import GOALS
from echo_bench.tuning.prepared import PreparedWorkload

LOSS = {"metric": "cross_entropy"}


@pytest.mark.parametrize(
    ("fields", "settings", "goal", "warned"),
    [
        ({}, {}, "max", False),
        ({}, LOSS, "min", False),
        (LOSS, {}, "min", False),
        (LOSS | {"goal": "min"}, {"metric": "accuracy"}, "max", False),
        (LOSS | {"goal": "max"}, {}, "max", False),
        ({}, LOSS | {"goal": "max"}, "max", False),
        ({"metric": "error"}, {}, "max", True),
        (LOSS, {"metric": "error"}, "max", True),
        ({"goal": "max"}, {"metric": "error"}, "max", True),
        ({"metric": "error", "goal": "min"}, {}, "min", False),
        ({"metric": "error", "goal": "min"}, {"metric": "other_error"}, "min", True),
        ({"metric": "error"}, {"goal": "min"}, "min", False),
    ],
)
def test_a_built_in_metric_has_its_goal_and_any_other_needs_one(
    tmp_path, fields, settings, goal, warned
):
    source = "import dataclasses\nfrom tests.blobs import workload\n"
    (tmp_path / "w.py").write_text(f"{source}workload = dataclasses.replace(workload, **{fields})")
    request = resolve(str(tmp_path / "w.py"), settings)
    assert (request.config.shared["goal"], bool(PreparedWorkload(request).notes)) == (goal, warned)


def test_every_metric_of_detection_has_a_goal():
    assert set(METRICS) <= set(GOALS)
