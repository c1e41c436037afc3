import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.images import load_images

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), np.uint8)
LABELS = np.arange(12) % 3


def load(tmp_path, grey=False, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return load_images(str(tmp_path / "data.npz"), None, 6, 6, grey=grey)


def with_validation(tmp_path, images=IMAGES, labels=LABELS, **options):
    return load(
        tmp_path, x_train=images, y_train=labels, x_val=images[:2], y_val=labels[:2], **options
    )


@pytest.mark.parametrize(
    "names",
    [
        "images labels",
        "X y",
        "x_train y_train",
        "trainImages trainLabels",
        "arr_0 arr_1",
        "data target",
    ],
)
def test_the_usual_names_are_understood(tmp_path, names):
    data = load(
        tmp_path, **dict(zip(names.split(), (IMAGES, LABELS), strict=True)), label_names=LABELS
    )
    found = [row.tobytes() for split in (data.train, data.validation) for row in split["image"]]
    assert sorted(found) == sorted(row.tobytes() for row in IMAGES)


@pytest.mark.parametrize(
    "saved",
    [
        IMAGES / 255,
        IMAGES.astype(np.float32),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.uint16) * 257,
        IMAGES.transpose(0, 3, 1, 2),
        np.asfortranarray(IMAGES),
        np.concatenate([IMAGES, np.full((12, 6, 6, 1), 255, np.uint8)], axis=-1),
    ],
    ids=["0 to 1", "float", "int64", "16-bit", "channels first", "Fortran order", "RGBA"],
)
def test_pixels_read_the_same_in_any_usual_form(tmp_path, saved):
    np.testing.assert_array_equal(with_validation(tmp_path, saved).train["image"], IMAGES)


@pytest.mark.parametrize("shape", [(12, 36), (12, 6, 6), (12, 6, 6, 1), (12, 1, 6, 6)])
def test_grey_images_may_be_flat_or_have_a_channel(tmp_path, shape):
    data = with_validation(tmp_path, IMAGES[..., 0].reshape(shape), grey=True)
    np.testing.assert_array_equal(data.train["image"], IMAGES[..., :1])


@pytest.mark.parametrize(
    ("saved", "classes"),
    [
        (LABELS[:, None], ("0", "1", "2")),
        (LABELS.astype(float), ("0", "1", "2")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (np.array([1, 9, 10])[LABELS], ("1", "9", "10")),
        (np.array(["ant", "bee", "émeu"])[LABELS], ("ant", "bee", "émeu")),
        (np.array([b"ant", b"bee", "émeu".encode()])[LABELS], ("ant", "bee", "émeu")),
    ],
    ids=["column", "float", "one-hot", "gaps", "names", "bytes"],
)
def test_classes_come_from_the_labels(tmp_path, saved, classes):
    data = with_validation(tmp_path, labels=saved)
    assert data.classes == classes
    np.testing.assert_array_equal(data.train["label"], LABELS)
    np.testing.assert_array_equal(data.validation["label"], LABELS[:2])


@pytest.mark.parametrize("names", ["xval yval", "Xvalid Yvalid", "dev_set_x dev_set_y"])
def test_joined_names_are_splits_and_other_arrays_are_named(tmp_path, names):
    arrays = dict(zip(names.split(), (IMAGES[:2], LABELS[:2]), strict=True))
    data = load(tmp_path, xtrain=IMAGES, ytrain=LABELS, x_more=IMAGES, **arrays)
    np.testing.assert_array_equal(data.validation["image"], IMAGES[:2])
    assert data.notes == ("Other arrays are not read: x_more.",)


@pytest.mark.parametrize("white", [1023, 4095])
def test_pixels_with_ten_or_twelve_bits_are_not_dark(tmp_path, white):
    saved = (IMAGES / 255 * white).round().astype(np.uint16)
    np.testing.assert_array_equal(with_validation(tmp_path, saved).train["image"], IMAGES)


def test_the_test_arrays_of_a_keras_archive_are_not_validation(tmp_path):
    data = load(tmp_path, x_train=IMAGES * 0, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    assert not data.validation["image"].any()
    assert len(data.test) == 12


def test_a_folder_may_hold_one_archive_a_split(tmp_path):
    np.savez_compressed(tmp_path / "pets_train.npz", images=IMAGES, labels=LABELS)
    np.savez_compressed(tmp_path / "pets_val.npz", images=IMAGES[:2], labels=LABELS[:2])
    np.savez_compressed(tmp_path / "pets_test.npz", images=IMAGES)
    data = load_images(str(tmp_path), None, 6, 6)
    np.testing.assert_array_equal(data.validation["image"], IMAGES[:2])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES, "b": LABELS}, "arrays of .*: a, b. Name them"),
        ({"x": IMAGES}, "no labels for its train split"),
        ({"x": IMAGES, "images": IMAGES, "y": LABELS}, "Both 'x' and 'images'"),
        ({"x": IMAGES, "y": LABELS[:5]}, r"12 images .* labels of shape \(5,\)"),
        ({"x": IMAGES, "y": LABELS / 2}, "not classes"),
        ({"x": IMAGES, "y": np.ones((12, 3))}, "one one-hot row"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "data.npz holds Python objects"),
        ({"x": IMAGES / 128 - 1, "y": LABELS}, "run from -1 to .* without normalising"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "run from nan"),
        ({"x": np.ones((12, 7)), "y": LABELS}, r"of shape \(12, 7\)"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "at least one image"),
        (
            {"x": IMAGES, "y": LABELS, "x_val": IMAGES, "y_val": LABELS + 1},
            "class '3' is in the val",
        ),
        ({"x": IMAGES / 255, "y": LABELS, "x_val": IMAGES, "y_val": LABELS}, "same scale"),
    ],
)
def test_arrays_that_cannot_be_used_are_explained(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


def test_a_cut_off_archive_is_named(tmp_path):
    np.savez(path := tmp_path / "data.npz", x=IMAGES, y=LABELS)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"data\.npz is cut off"):
        load_images(str(path), None, 6, 6)


def test_an_archive_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("echo_bench.data.images.arrays.MAX_ARRAY_BYTES", 1000)
    monkeypatch.setattr(np.lib.format, "read_array", None)
    with pytest.raises(InputError, match="over the limit of 1 kB"):
        load(tmp_path, x=IMAGES, y=LABELS)
