"""A study stores its data's fingerprint, so the same files must always give the same examples.

The expected values were recorded with release f0e1b98. Images are BMP files at the size that is
asked for, so no value depends on a compressor or on scaling.
"""

import gzip
import json

import numpy as np
import pytest

import echo_bench
from echo_bench.data.detection import load_detection
from echo_bench.data.images import load_images
from echo_bench.data.text import text_data
from tests.coco_files import coco_2017_features, coco_2017_record
from tests.tfds_builders import build_tfds, encode, tfds

SIDE = 8
PIXELS = np.random.RandomState(0).randint(0, 256, (40, SIDE, SIDE, 3)).astype(np.uint8)
LABELS = np.random.RandomState(1).randint(0, 3, 40).astype(np.uint8)
CLASSES = ["Zebra", "ant", "test tube"]
WORDS = ["echo", "data", "the", "reads", "a", "batch", "of", "fresh", "naïve", "examples"]
LINES = [" ".join(row) for row in np.random.RandomState(2).choice(WORDS, (300, 9))]
TRAIN, VALIDATION, TEST = range(28), range(28, 36), range(36, 40)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(index):
    return encode(PIXELS[index], "BMP")


def class_folders(root, rows=range(40)):
    for i in rows:
        inner = ("", "b/", "b-1/", "B/")[i % 4]
        write(root / CLASSES[LABELS[i]] / f"{inner}{i}.bmp", picture(i))


def split_folders(root):
    for name, rows in {"Training": TRAIN, "val": VALIDATION, "test": TEST}.items():
        class_folders(root / name, rows)


def idx(root):
    for split, rows in {"train": range(36), "t10k": TEST}.items():
        for kind, values in {
            "images-idx3": PIXELS[rows, ..., 0],
            "labels-idx1": LABELS[rows],
        }.items():
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            write(root / f"{split}-{kind}-ubyte", header + values.tobytes())


def npz(root):
    x, y = PIXELS, LABELS * 5
    np.savez(root / "a.npz", x_train=x[:30], y_train=y[:30], x_val=x[30:], y_val=y[30:])


def coco_file(path, images, rows):
    for i in rows:
        write(images / f"{i}.bmp", picture(i))
    content = {
        "images": [{"id": 50 - i, "file_name": f"{i}.bmp", "width": 8, "height": 8} for i in rows],
        "annotations": [
            {"image_id": 50 - i, "category_id": 9 - int(LABELS[i]), "bbox": [i % 4, 1, 3, 2 + n]}
            for i in rows
            for n in range(1 + i % 2)
        ],
        "categories": [{"id": 9 - i, "name": name} for i, name in enumerate(CLASSES)],
    }
    write(path, json.dumps(content))


def coco(root):
    coco_file(root / "labels.json", root / "images", range(40))


def coco_splits(root):
    for name, rows in {"train2017": TRAIN, "val2017": VALIDATION}.items():
        coco_file(root / "annotations" / f"instances_{name}.json", root / name, rows)


def text(root):
    for number, name in enumerate(["b/1.txt", "b-1/1.txt", "B.txt", "a.txt"]):
        write(root / name, "\n".join(LINES[number::4]))


def text_splits(root):
    records = "\n".join(json.dumps({"text": line}) for line in LINES[:200])
    write(root / "wiki.train.jsonl.gz", gzip.compress(records.encode()))
    write(root / "wiki.valid.txt", "\n".join(LINES[200:250]))
    write(root / "heldout" / "1.txt", "\n".join(LINES[250:]))


def tfds_images(root):
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=CLASSES)}
    rows = [{"image": picture(i), "label": int(LABELS[i])} for i in range(40)]
    build_tfds(root, "pictures", features, {"train": rows[:36], "test": rows[36:]})


def tfds_objects(root):
    rows = [
        coco_2017_record(tfds, i, picture(i), [(int(LABELS[i]), [8, 4, 16, 8], False)])
        for i in range(40)
    ]
    splits = {"train": rows[:30], "validation": rows[30:]}
    build_tfds(root, "scenes", coco_2017_features(tfds, CLASSES), splits)


def tfds_text(root):
    rows = [{"text": line} for line in LINES]
    build_tfds(
        root, "lines", {"text": tfds.features.Text()}, {"train": rows[:250], "dev": rows[250:]}
    )


def images(path):
    return load_images(path, None, SIDE, SIDE)


def undecoded(path):
    return load_images(path, None, SIDE, SIDE, keep_decoded=False)


def boxes(path):
    return load_detection(path, None, SIDE, SIDE)


tokens = text_data(None, vocabulary_size=320, sequence_length=16, validation_characters=1000)

CASES = {
    "class folders": (class_folders, images),
    "class folders, decoded at each read": (class_folders, undecoded),
    "split folders": (split_folders, images),
    "IDX": (idx, images),
    "NPZ": (npz, images),
    "TFDS images": (tfds_images, images),
    "COCO": (coco, boxes),
    "COCO with splits": (coco_splits, boxes),
    "TFDS objects": (tfds_objects, boxes),
    "text": (text, tokens),
    "text with splits": (text_splits, tokens),
    "TFDS text": (tfds_text, tokens),
}
# The fingerprint as a study stores it, the training and validation sizes, and the classes.
RELEASED = {
    "class folders": ("c305b2826cfa832f-d8feb43f86c4c34f-a035e6d4158a69c1", 36, 4, CLASSES),
    "class folders, decoded at each read": (
        "3b490400b59bc7c8-8fad93cbff7fad41-a035e6d4158a69c1",
        36,
        4,
        CLASSES,
    ),
    "split folders": ("96aef2ce34c4bd62-3c24a161e2912616-21a7ade856aec869", 28, 8, CLASSES),
    "IDX": ("ed7d7de770013f0b-dc1f166554d233b3", 32, 4, ["0", "1", "2"]),
    "NPZ": ("be0ca06448588ff5-39b38745ab195ed3", 30, 10, ["0", "5", "10"]),
    "TFDS images": ("1bfbc7f34a4ab910-67761d72c1964d19-7b4333287b7c63f5", 32, 4, CLASSES),
    "COCO": (
        "7d1e4abff4b6690e-f32ddb6b2f8a2cec-5cb44e970e5a8800",
        36,
        4,
        ["test tube", "ant", "Zebra"],
    ),
    "COCO with splits": (
        "d6de2cec258e4d75-27b009021aa88e39-a841240962054b1c",
        28,
        8,
        ["test tube", "ant", "Zebra"],
    ),
    "TFDS objects": ("3f71da3769611721-e3167bdd69853b81-79236e6ca4b8a925", 30, 10, CLASSES),
    "text": (
        "e26d716b7e9fbba5-2d2b0acc0e8c89a6-tokens 42b708904abc625c-6e4cd6901e63acee, "
        "vocabulary 2a5db88f81093fe8",
        279,
        21,
        [],
    ),
    "text with splits": (
        "ce95588a1e4de40c-916ef8e7e0ece1bc-tokens 643a5ab38c7a463c-f8601eeaeb508878, "
        "vocabulary 0dbc5d29113c64b5",
        200,
        22,
        [],
    ),
    "TFDS text": (
        "569328c96f4fbaf1-1252ed86254cc57e-records f43d94e3118479ba, vocabulary ebe974d97e27d01f",
        None,
        23,
        [],
    ),
}


def observe(name, root):
    build, load = CASES[name]
    build(root)
    workload = echo_bench.Workload(data=load, model=lambda data: None, target=1, budget=1)
    data = workload.load_data(str(root), {})
    parts = (data.train.fingerprint(), data.validation.fingerprint(), data.fingerprint)
    return "-".join(filter(None, parts)), data.train.size, data.validation.size, list(data.classes)


@pytest.mark.parametrize("name", CASES)
def test_files_give_the_examples_that_they_gave_in_the_release(name, tmp_path):
    assert observe(name, tmp_path) == RELEASED[name]
