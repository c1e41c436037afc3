from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.detection import box_augment
from echo_bench.data.detection.box_augment import augment_boxes, crop, random_window
from tests.coco_files import picture, red_box

KEYS = jax.random.split(jax.random.key(0), 200)
BOX = np.array([[0.125, 0.25, 0.5, 0.75]], np.float32)
EXAMPLE = {
    "image": np.asarray(picture([8, 8, 24, 16])),
    "boxes": BOX,
    "labels": np.array([4]),
    "crowd": np.array([False]),
}


def windows(single):
    draw = partial(random_window, boxes=BOX, single=np.array([single]), shortest_side=0.3)
    return np.asarray(jax.jit(jax.vmap(draw))(KEYS))


def test_the_box_stays_on_its_object_through_crop_and_flip(monkeypatch):
    monkeypatch.setattr(box_augment, "distort_colour", lambda key, image: 255 - image)
    augment = partial(augment_boxes, example=EXAMPLE, size=48, shortest_side=0.3)
    views = jax.device_get(jax.jit(jax.vmap(augment))(KEYS))
    assert (views["labels"] == 4).all()
    seen = np.array([red_box(255 - image) for image in views["image"]])
    np.testing.assert_allclose(views["boxes"][:, 0], seen, atol=1 / 48)
    whole, mirrored = ((seen == x).all(axis=1).sum() for x in (BOX, [0.5, 0.25, 0.875, 0.75]))
    assert min(whole, mirrored) > 10
    assert whole + mirrored < 150


def test_windows_hold_the_centre_and_meet_the_drawn_overlap(monkeypatch):
    monkeypatch.setattr(box_augment, "LEAST_IOUS", np.array([0.5]))
    crops = np.array([x for x in windows(True) if x.tolist() != [0, 0, 1, 1]])
    assert len(crops) > 50
    sides = crops[:, 2:] - crops[:, :2]
    assert (crops >= 0).all()
    assert (crops <= 1).all()
    assert sides.min() >= 0.3
    assert (sides.max(axis=1) <= 2 * sides.min(axis=1)).all()
    shared = (np.minimum(crops, BOX)[:, 2:] - np.maximum(crops, BOX)[:, :2]).prod(axis=1)
    assert 0.5 <= (shared / (sides.prod(axis=1) + 0.375 * 0.5 - shared)).min() < 0.55


def test_an_image_without_objects_stays_whole():
    assert (windows(False) == [0, 0, 1, 1]).all()


def test_a_crop_drops_objects_whose_centre_is_outside_and_keeps_crowds():
    boxes = np.array([[0.375, 0, 0.875, 0.5], [0, 0, 0.75, 1], [0, 0, 0.75, 1]])
    example = {**EXAMPLE, "boxes": boxes, "labels": np.arange(3), "crowd": np.arange(3) == 2}
    cropped = jax.jit(partial(crop, size=8))(example, jnp.array([0.5, 0, 1, 1]))
    assert cropped["labels"].tolist() == [0, -1, 2]
    assert cropped["boxes"][::2].tolist() == [[0, 0, 0.75, 0.5], [0, 0, 0.5, 1]]


@pytest.mark.parametrize("side", [0, 1.5, float("nan")])
def test_an_impossible_crop_is_refused(side):
    with pytest.raises(InputError, match="shortest_side is"):
        random_window(KEYS[0], BOX, np.array([True]), side)
