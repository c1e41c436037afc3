import json

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.cache import Loading, loading
from echo_bench.data.detection import load_detection
from echo_bench.data.images import load_images
from echo_bench.data.remote import local_data
from echo_bench.data.splits import as_split
from tests import coco_files, web
from tests.record_files import SUFFIXES, framed, write, write_split
from tests.tfds_builders import build_tfds, encode, tfds

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 4, 4, 3), np.uint8)
ROWS = [{"image": encode(pixels), "label": n % 3} for n, pixels in enumerate(PIXELS)]
CLASSES = ("cat", "dog", "émeu")


def whole(split):
    chunks = list(as_split(split).one_pass(16))
    return {name: np.concatenate([x[name] for x in chunks]) for name in chunks[0]}


def with_classes(folder):
    (folder / "classes.txt").write_text("\r\n".join(CLASSES) + "\r\n\r\n", encoding="utf-8-sig")
    return str(folder)


def as_tfrecord(folder):
    """The same TFDS data set in TFDS's default format."""
    from array_record.python.array_record_module import ArrayRecordReader

    for path in list(folder.glob("*.array_record-*")):
        records = ArrayRecordReader(str(path)).read_all()
        path.with_name(path.name.replace("array_", "tf")).write_bytes(
            b"".join(map(framed, records))
        )
        path.unlink()
    description = folder / "dataset_info.json"
    description.write_text(description.read_text().replace("array_record", "tfrecord"))
    return str(folder)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("keep", [True, False])
def test_every_format_gives_the_pixels_and_labels_that_were_written(tmp_path, suffix, keep):
    write_split(tmp_path, suffix, ROWS[:80])
    write_split(tmp_path, suffix, ROWS[80:], 1, "val")
    data = load_images(with_classes(tmp_path), None, 4, 4, keep_decoded=keep)
    assert (data.classes, isinstance(data.train, dict)) == (CLASSES, keep)
    assert np.array_equal(whole(data.train)["image"], PIXELS[:80])
    assert whole(data.validation)["label"].tolist() == [n % 3 for n in range(80, 100)]


@pytest.mark.parametrize("keep", [True, False])
def test_a_held_out_image_is_never_trained_on(tmp_path, keep):
    folder = write_split(tmp_path, "parquet", ROWS, 20, classes=CLASSES)
    data = load_images(str(folder), None, 4, 4, keep_decoded=keep)
    train, held = ([x.tobytes() for x in whole(y)["image"]] for y in (data.train, data.validation))
    assert sorted(train + held) == sorted(x.tobytes() for x in PIXELS)
    assert (5 <= len(held) <= 15, data.classes) == (True, CLASSES)


def test_classes_are_counted_in_memory_and_must_otherwise_be_named(tmp_path):
    folder = str(write_split(tmp_path, "tar", ROWS))
    assert load_images(folder, None, 4, 4).classes == ("0", "1", "2")
    with pytest.raises(InputError, match=r"does not state its classes.*classes\.txt"):
        load_images(folder, None, 4, 4, keep_decoded=False)


@pytest.mark.parametrize("label", [{"cls": " dog\n"}, {"json": json.dumps({"label": 1})}])
def test_a_label_may_be_a_name_or_in_json(tmp_path, label):
    write(tmp_path / "a.tar", [{"image": row["image"], **label} for row in ROWS[:9]])
    assert set(load_images(with_classes(tmp_path), None, 4, 4).train["label"]) == {1}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [({"label": 3}, "not one of the classes"), ({"image": b"?"}, "empty, damaged")],
)
def test_a_bad_record_is_named_and_skipped_only_when_asked(tmp_path, bad, cause):
    write(tmp_path / "a.tfrecord", [*ROWS[:19], ROWS[19] | bad])
    with pytest.raises(InputError, match=f"record 19 of .*a.tfrecord.*{cause}.*skip_unreadable"):
        load_images(with_classes(tmp_path), None, 4, 4)
    data = load_images(str(tmp_path), None, 4, 4, skip_unreadable=True)
    assert len(data.train["label"]) + len(data.validation["label"]) == 19


def test_the_start_of_files_that_are_sorted_by_class_is_not_taken_for_validation(tmp_path):
    write(tmp_path / "a.tar", [row | {"label": n // 90} for n, row in enumerate(ROWS)])
    with pytest.raises(InputError, match=r"first 64 records .* have one label"):
        load_images(with_classes(tmp_path), None, 4, 4, keep_decoded=False)


@pytest.mark.parametrize("limit", ["0", "1"])
def test_remote_files_stream_whether_or_not_they_are_copied(tmp_path, monkeypatch, limit):
    monkeypatch.setenv("ECHO_BENCH_COPY_GB", limit)
    local = load_images(
        with_classes(write_split(tmp_path, "tar", ROWS)), None, 4, 4, keep_decoded=False
    )
    with web.serving(tmp_path) as server:
        with loading(Loading()):
            data = load_images(local_data(server.url), None, 4, 4, keep_decoded=False)
        before = server.sent
        assert np.array_equal(whole(data.streamed)["image"], whole(local.train)["image"])
    assert server.sent > before
    assert (data.fingerprint, data.train.in_place) == (local.fingerprint, limit == "0")


def test_tfds_gives_the_same_images_by_index_in_blocks_and_as_tfrecord(tmp_path):
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=CLASSES)}
    folder = build_tfds(tmp_path, "pets", features, {"train": ROWS[:80], "validation": ROWS[80:]})
    loaded = [load_images(str(folder), None, 4, 4, record_order=x) for x in ("index", "blocks")]
    for data in (*loaded, load_images(as_tfrecord(folder), None, 4, 4)):
        assert (data.classes, data.train["image"].tolist()) == (CLASSES, PIXELS[:80].tolist())


def test_tfds_gives_the_same_boxes_as_tfrecord(tmp_path):
    jpeg, box = encode(coco_files.picture(), "JPEG"), (1, coco_files.BOX, False)
    scenes = [coco_files.coco_2017_record(tfds, 0, jpeg, [box] * count) for count in (1, 0, 2)]
    features = coco_files.coco_2017_features(tfds, ["cat", "dog"])
    folder = build_tfds(tmp_path, "coco/2017", features, {"train": scenes, "validation": scenes})
    expected = load_detection(str(folder), None, 16, 16).train
    np.testing.assert_equal(load_detection(as_tfrecord(folder), None, 16, 16).train, expected)
