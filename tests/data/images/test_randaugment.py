import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from echo_bench.data.images.randaugment import OPERATIONS, apply

PIXELS = np.random.default_rng(0).integers(20, 200, (56, 56, 3), np.uint8)
GREY = {"fillcolor": (128,) * 3}


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, **GREY)


PILLOW = {
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "invert": ImageOps.invert,
    "posterize": lambda image: ImageOps.posterize(image, 4),
    "solarize": lambda image: ImageOps.solarize(image, 256),
    "solarize_add": lambda image: image.point(lambda x: x + 110 * (x < 128)),
    "colour": lambda image: ImageEnhance.Color(image).enhance(1.9),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.9),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.9),
    "sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(1.9),
    "cutout": lambda image: image.paste((128,) * 3, (18, 32, 38, 52)) or image,
    "rotate": lambda image: image.rotate(30, **GREY),
    "shear_x": affine(1, 0.3, 0, 0, 1, 0),
    "shear_y": affine(1, 0, 0, 0.3, 1, 0),
    "shift_x": affine(1, 0, 25, 0, 1, 0),
    "shift_y": affine(1, 0, 0, 0, 1, 25),
}
compiled = jax.jit(apply)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_pillows(name):
    found = compiled(OPERATIONS.index(name), np.float32(PIXELS), np.float32([0.75, 0.5]))
    assert (abs(found - np.asarray(PILLOW[name](Image.fromarray(PIXELS)))) < 2).mean() > 0.995
