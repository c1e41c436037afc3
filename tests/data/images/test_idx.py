import gzip
import io
import struct

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.images import load_images
from echo_bench.data.images.arrays import read_idx

IMAGES = np.random.default_rng(0).integers(0, 256, (50, 6, 6), np.uint8)
IMAGES[:, 0, 0] = np.arange(50)
LABELS = np.arange(50, dtype=np.uint8) // 10
TRAIN_IMAGES = "train-images-idx3-ubyte"


def idx(values, code=0x08):
    return struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape) + values.tobytes()


def write(folder, rename=str, pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {
        TRAIN_IMAGES: IMAGES[:40],
        "train-labels-idx1-ubyte": LABELS[:40],
        "t10k-images-idx3-ubyte": IMAGES[40:],
        "t10k-labels-idx1-ubyte": LABELS[:10],
    }
    for name, values in arrays.items():
        (folder / rename(name)).write_bytes(pack(idx(values)))
    return folder


def load(path, size=6, grey=True, **options):
    return load_images(str(path), None, size, size, grey=grey, **options)


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (str, gzip.compress),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (str.upper, bytes),
        ("emnist-digits-{}".format, bytes),
    ],
    ids=["plain", "gzip", "unpacked .gz", "packed", "dotted", "capitals", "prefix"],
)
def test_validation_is_held_out_of_train_and_the_test_files_stay_apart(tmp_path, rename, pack):
    data = load(write(tmp_path, rename, pack))
    seen = []
    for split in (data.train, data.validation):
        rows = split["image"][:, 0, 0, 0]
        np.testing.assert_array_equal(split["image"][..., 0], IMAGES[rows])
        np.testing.assert_array_equal(split["label"], LABELS[rows])
        seen += rows.tolist()
    assert sorted(seen) == list(range(40))
    assert data.classes == ("0", "1", "2", "3")
    np.testing.assert_array_equal(data.test[0]["image"][..., 0], IMAGES[40])
    assert "4 of 40" in data.notes[0]
    assert "test split is never used for tuning" in data.notes[0]


def test_torchvisions_download_folder_and_a_single_file_both_name_the_set(tmp_path):
    raw = write(write(tmp_path / "FashionMNIST/raw"), "{}.gz".format, gzip.compress)
    assert len(load(tmp_path).train["label"]) == len(load(raw / TRAIN_IMAGES).train["label"]) == 36


def test_one_of_several_sets_is_chosen_by_a_file(tmp_path):
    write(write(tmp_path, "a-{}".format), "b-{}".format)
    (tmp_path / f"a-{TRAIN_IMAGES}").write_bytes(b"")
    assert len(load(tmp_path / f"b-{TRAIN_IMAGES}").train["label"]) == 36
    with pytest.raises(InputError, match="several IDX data sets"):
        load(tmp_path)


@pytest.mark.parametrize("keep_decoded", [True, False])
def test_arrays_are_fitted_to_a_workload_of_another_size(tmp_path, keep_decoded):
    (write(tmp_path) / TRAIN_IMAGES).write_bytes(idx(np.full((40, 6, 6), 70, np.uint8)))
    train = load(tmp_path, size=8, grey=False, keep_decoded=keep_decoded).train
    image = train["image"][0] if keep_decoded else train[0]["image"]
    np.testing.assert_array_equal(image, np.full((8, 8, 3), 70))


def test_wider_types_are_big_endian():
    stream = io.BytesIO(idx(np.array([1, 258, -3], ">i4"), 0x0C))
    assert read_idx(stream, "wide").tolist() == [1, 258, -3]


WHOLE = idx(IMAGES[:40])
PACKED = gzip.compress(WHOLE)
DAMAGED = {
    "empty": (b"", "is cut off"),
    "cut in the header": (WHOLE[:9], "is cut off"),
    "cut": (WHOLE[:-1], "is cut off"),
    "cut gzip": (PACKED[:700], "is cut off"),
    "cut in gzip's trailer": (PACKED[:-3], "is cut off"),
    "flipped bit": (PACKED[:700] + bytes([PACKED[700] ^ 1]) + PACKED[701:], "damaged .CRC"),
    "too long": (WHOLE + b"\0", "longer than its header"),
    "web page": (b"<!DOCTYPE html><html>", "no IDX file.*DOCTYPE"),
    "huge": (struct.pack(">4I", 0x803, 2**31, 28, 28), "holds 1.7 TB.*limit of 8 GB"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named(tmp_path, damage):
    content, message = DAMAGED[damage]
    (write(tmp_path) / TRAIN_IMAGES).write_bytes(content)
    with pytest.raises(InputError, match=f"{TRAIN_IMAGES}.* {message}"):
        load(tmp_path)


@pytest.mark.parametrize("name", [TRAIN_IMAGES, "train-labels-idx1-ubyte"])
def test_a_missing_file_is_named(tmp_path, name):
    (write(tmp_path) / name).unlink()
    with pytest.raises(InputError, match=f"no {name.split('-')[1]} for its train split"):
        load(tmp_path)


def test_the_test_files_alone_are_not_trained_on(tmp_path):
    for file in write(tmp_path).glob("train*"):
        file.unlink()
    with pytest.raises(InputError, match="no training split"):
        load(tmp_path)


def test_fashion_mnist_has_its_published_counts_and_mean(real_data):
    data = load(real_data / "fashion-mnist", size=28)
    both = {name: np.concatenate([data.train[name], data.validation[name]]) for name in data.train}
    assert (len(data.validation["label"]), len(data.test)) == (6_000, 10_000)
    assert np.bincount(both["label"]).tolist() == [6_000] * 10
    assert both["image"].mean() / 255 == pytest.approx(0.2860, abs=1e-4)
