import resource
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.images import load_images
from echo_bench.data.splits import as_split
from echo_bench.data.tfds import NotPrepared, open_dataset
from tests.tfds_builders import build_tfds, encode, features_of, tfds

LAYOUT = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["cat", "dog"])}


def examples(levels, **more):
    return [
        {"image": encode(np.full((4, 4, 3), level, np.uint8)), "label": level % 2, **more}
        for level in levels
    ]


def pets(root, name="pets", count=4, **options):
    return build_tfds(root, name, LAYOUT, {"train": examples(range(count))}, **options)


def levels(split):
    chunks = as_split(split).one_pass(8, workers=3)
    return [int(level) for chunk in chunks for level in chunk["image"][:, 0, 0, 0]]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


def test_records_come_back_as_written_with_images_still_encoded(root):
    box = {"bbox": tfds.features.BBox(0.0, 0.25, 0.5, 1.0), "is_crowd": True}
    objects = tfds.features.Sequence({"bbox": tfds.features.BBoxFeature(), "is_crowd": np.bool_})
    rows = examples([0], text="é", objects=[]) + examples([1], text="", objects=[box])
    build_tfds(root, "boxes", {**LAYOUT, "text": np.str_, "objects": objects}, {"train": rows})
    first, second = open_dataset("boxes").splits["train"]
    assert (first["image"], first["text"], second["label"]) == (rows[0]["image"], "é".encode(), 1)
    assert first["objects"]["bbox"].shape == (0, 4)
    assert second["objects"]["bbox"].tolist() == [[0.0, 0.25, 0.5, 1.0]]
    assert second["objects"]["is_crowd"].tolist() == [True]


def test_a_data_set_is_found_by_name_or_by_any_of_its_folders(root):
    folder = pets(root, "pets/small")
    names = ["pets", "pets/small", "tfds:pets/small:1.*.*"]
    for given in (*names, folder, *folder.parents[:3]):
        assert open_dataset(given).name == "pets/small/1.0.0"


def test_the_newest_finished_version_is_taken_unless_one_is_named(root):
    pets(root, version="1.9.0")
    newest = pets(root, version="1.10.0", count=6)
    shutil.copytree(newest, newest.with_name("incomplete.ABC_2.0.0"))
    new, old = open_dataset("pets"), open_dataset("pets:1.9.0")
    assert (len(new.splits["train"]), len(old.splits["train"])) == (6, 4)
    assert new.fingerprint != old.fingerprint


def test_among_several_data_sets_the_default_is_taken_or_the_user_is_asked(root):
    pets(root, "cats"), pets(root, "dogs")
    assert open_dataset(root, "dogs").name == "dogs/1.0.0"
    with pytest.raises(InputError, match=r"several data sets.*/cats, .*/dogs"):
        open_dataset(root, "birds")


def test_a_users_own_files_are_not_taken_for_tfds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist/dataset_info.json").write_text("{}")
    for path, message in (("mnist", "no class folders"), ("absent.txt", "no file or folder at")):
        with pytest.raises(InputError, match=message):
            load_images(path, None, 4, 4)
    with pytest.raises(NotPrepared):
        load_images("tfds:mnist", None, 4, 4)


@pytest.mark.parametrize("name", ["fashion_mnist", "cifar10", "imagenet2012", "coco/2017", "c4/en"])
def test_a_known_name_that_is_not_on_disk_points_to_prepare(name, root):
    with pytest.raises(NotPrepared, match=f"{name} is not prepared in {root}.*echo-bench prepare"):
        open_dataset(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashon_mnist", "no file, folder or TFDS data set.*Did you mean 'fashion_mnist'"),
        ("coco/2071", "no config '2071'. Choose from: 2014, 2017"),
        ("tfds:a b", "not a TFDS name"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        open_dataset(name)


@pytest.mark.parametrize("damage", ["missing shard", "cut shard", "cut description"])
def test_a_damaged_folder_is_named_before_training(root, damage):
    folder = pets(root)
    file = next(folder.glob("*info.json" if "description" in damage else "*00001-of*"))
    file.unlink() if "missing" in damage else file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=f"{folder} is damaged"):
        load_images("pets", None, 4, 4, keep_decoded=False)


@pytest.mark.parametrize("keep_decoded", [True, False])
def test_cifar10s_validation_comes_from_train_and_never_from_test(root, keep_decoded):
    splits = {"train": examples(range(30), id="a"), "test": examples([200, 201], id="b")}
    build_tfds(root, "cifar10", features_of("cifar10"), splits)
    data = load_images(None, "cifar10", 32, 32, keep_decoded=keep_decoded)
    assert sorted(levels(data.train) + levels(data.validation)) == list(range(30))
    assert (len(levels(data.validation)), levels(data.test)) == (3, [200, 201])
    assert len(data.classes) == 10
    assert "test split is never used for tuning" in data.notes[0]


def test_imagenets_validation_split_is_used_and_a_bad_record_is_named(root):
    bad = {"image": b"not a JPEG", "label": 0, "file_name": "n01_7.JPEG"}
    splits = {
        "train": [*examples(range(4), file_name="a"), bad],
        "validation": examples([100, 101], file_name="b"),
        "test": [{**row, "label": -1} for row in examples([200, 201], file_name="c")],
    }
    build_tfds(root, "imagenet2012", features_of("imagenet2012"), splits)
    with pytest.raises(InputError, match=r"n01_7\.JPEG in record 4 of imagenet2012"):
        load_images(None, "imagenet2012", 8, 6)
    data = load_images(None, "imagenet2012", 8, 6, skip_unreadable=True)
    assert (levels(data.train), levels(data.validation)) == ([0, 1, 2, 3], [100, 101])
    assert data.classes[0] == "n01440764"
    assert (data.test, "Other splits are not read: test." in data.notes) == (None, True)


def test_the_supervised_keys_choose_among_several_labels(root):
    layout = {**LAYOUT, "kind": tfds.features.ClassLabel(names=["a", "b", "c"])}
    splits = {"train": examples(range(4), kind=2)}
    build_tfds(root, "pets", layout, splits, supervised_keys=("image", "kind"))
    data = load_images("pets", None, 4, 4)
    assert (data.classes, data.train["label"].tolist()) == (("a", "b", "c"), [2, 2, 2])


def test_a_data_set_of_another_kind_is_refused(root):
    build_tfds(root, "lm1b", features_of("lm1b"), {"train": [{"text": "a"}]})
    with pytest.raises(
        InputError, match=r"which feature of lm1b/1\.0\.0 is the image: it has text"
    ):
        load_images("lm1b", None, 4, 4)


def test_reading_holds_a_few_records_and_not_the_data_set(root):
    large = encode(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8), "BMP")
    build_tfds(root, "large", LAYOUT, {"train": [{"image": large, "label": 0}] * 200})
    tracemalloc.start()
    try:
        read = len(levels(load_images("large", None, 4, 4, keep_decoded=False).train))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert read == 180
    assert peak < 200 * len(large) / 4


def test_more_shards_than_the_limit_on_open_files_can_be_read(root):
    pets(root, count=100, shards=100)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len([*Path("/dev/fd").iterdir()]) + 50, limits[1]))
    try:
        records = open_dataset("pets").splits["train"]
        assert len([records[index] for index in range(100)]) == len(list(records)) == 100
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


# Any look-up or connection, and any use of a bucket's path, ends the process before it happens.
_OFFLINE = """
import os, sys
import numpy as np
from etils.epath import gpath

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        os._exit(7)

sys.addaudithook(refuse)
backend = gpath._GPath._backend.fget
gpath._GPath._backend = property(lambda path: os._exit(8) if path._uri_scheme else backend(path))

from echo_bench import InputError
from echo_bench.data.images import load_images

np.savez("own.npz", x=np.zeros((4, 4, 4)), y=[0, 1, 0, 1])
load_images("own.npz", "cifar10", 4, 4)
assert "tensorflow_datasets" not in sys.modules
load_images("pets", None, 4, 4)
for name in ("cifar10", "no_such_name"):
    try:
        load_images(name, None, 4, 4)
    except InputError as error:
        print(type(error).__name__)
assert "tensorflow" not in sys.modules
"""


def test_opening_uses_neither_the_network_nor_tensorflow_and_own_files_not_even_tfds(root):
    pets(root)
    done = subprocess.run(
        [sys.executable, "-c", _OFFLINE], capture_output=True, text=True, cwd=root
    )
    assert (done.returncode, done.stdout.split()) == (0, ["NotPrepared", "InputError"]), done.stderr
