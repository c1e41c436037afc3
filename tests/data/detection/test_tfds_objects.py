import inspect

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.detection import load_detection
from tests.coco_files import BOX, coco_2017_features, coco_2017_record, picture, red_box
from tests.tfds_builders import build_tfds, encode, tfds

FEATURES = coco_2017_features(tfds, ["cat", "dog"])
JPEG = encode(picture(), "JPEG", quality=95, subsampling=0)


def record(*objects, jpeg=JPEG):
    return coco_2017_record(tfds, 7, jpeg, objects)


def test_the_layout_that_tests_build_is_that_of_tfds_own_builder(monkeypatch):
    builder = tfds.builder_cls("coco")
    # Its only use of TensorFlow here is to name a type.
    monkeypatch.setattr(inspect.getmodule(builder), "tf", np)
    declared = builder(config="2017").info.features
    assert declared.get_tensor_info() == FEATURES.get_tensor_info()
    assert declared["objects"]["label"].num_classes == 80


def test_boxes_lie_on_their_objects_and_odd_ones_are_handled(tmp_path):
    train = [record((1, BOX, False)), record(), record((1, [3, 3, 0, 5], False), (0, BOX, True))]
    splits = {"train": train, "validation": train[:1], "test": [record(jpeg=JPEG[:200])]}
    build_tfds(tmp_path, "coco/2017", FEATURES, splits)
    data = load_detection(str(tmp_path), "coco/2017", 64, 32)
    assert (data.classes, len(data.validation["image"])) == (("cat", "dog"), 1)
    assert data.notes == ("Other splits are not read: test.",)
    assert data.train["boxes"][0, 0].tolist() == red_box(data.train["image"][0]).tolist()
    assert data.train["labels"][:, :2].tolist() == [[1, -1], [-1, -1], [0, -1]]
    assert data.train["crowd"][:, 0].tolist() == [False, False, True]
    assert data.train["areas"][0, 0] == 16 * 12


def test_a_damaged_image_is_named_and_skipped_only_on_request(tmp_path):
    jpegs = (encode(picture([n, 4, 16, 12]), "JPEG") for n in range(9))
    train = [record((1, BOX, False), jpeg=x) for x in jpegs] + [record(jpeg=JPEG[:-40])]
    path = str(build_tfds(tmp_path, "coco/2017", FEATURES, {"train": train}))
    with pytest.raises(InputError, match=r"000000000007\.jpg in record 9"):
        load_detection(path, None, 8, 8)
    held, skipped = load_detection(path, None, 8, 8, skip_unreadable=True).notes
    assert "1 of 10 images are held out" in held
    assert skipped.startswith("Unreadable images skipped: 1 ")


def test_too_many_boxes_are_refused_and_never_dropped(tmp_path):
    train = [record(*[(1, BOX, False)] * 101)] * 2
    path = str(build_tfds(tmp_path, "coco/2017", FEATURES, {"train": train}))
    with pytest.raises(InputError, match="101 boxes, over the limit of 100"):
        load_detection(path, None, 8, 8)


def test_a_data_set_without_objects_is_refused(tmp_path):
    path = build_tfds(
        tmp_path, "photos", {"image": FEATURES["image"]}, {"train": [{"image": JPEG}]}
    )
    with pytest.raises(InputError, match="lacks the features objects/bbox"):
        load_detection(str(path), None, 8, 8)
