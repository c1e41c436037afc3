import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from echo_bench.data.checks import Unreadable
from echo_bench.data.images.decode import Square, open_image
from tests.tfds_builders import encode

ORANGE = (200, 120, 40)
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def pixels(data, **options):
    return np.asarray(open_image(data, "x", **options)).astype(int)


def flat(mode, colour):
    return Image.new(mode, (16, 16), colour)


def palette(**info):
    image = flat("P", 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return encode(image, **info)


def png_header(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


SAVED = {
    "grey JPEG": (encode(flat("L", 90), "JPEG"), (90, 90, 90)),
    "CMYK JPEG": (encode(flat("CMYK", (55, 135, 215, 0)), "JPEG", quality=100), ORANGE),
    "progressive JPEG": (encode(flat("RGB", ORANGE), "JPEG", progressive=True), ORANGE),
    "opaque RGBA": (encode(flat("RGBA", (*ORANGE, 255))), ORANGE),
    "clear RGBA": (encode(flat("RGBA", (*ORANGE, 0))), (255, 255, 255)),
    "half clear grey": (encode(flat("LA", (0, 128))), (127, 127, 127)),
    "palette": (palette(), ORANGE),
    "clear palette": (palette(transparency=1), (255, 255, 255)),
    "one bit": (encode(flat("1", 1)), (255, 255, 255)),
    "16-bit PNG": (encode(flat("I;16", 90 * 257)), (90, 90, 90)),
    "16-bit TIFF": (encode(flat("I;16B", 90 * 257), "TIFF"), (90, 90, 90)),
    "16-bit PGM": (b"P5 16 16 65535 " + b"\x5a\x5a" * 256, (90, 90, 90)),
    "float TIFF": (encode(flat("F", 0.2), "TIFF"), (51, 51, 51)),
    "WebP": (encode(flat("RGB", ORANGE), "WEBP", lossless=True), ORANGE),
    "damaged EXIF": (encode(flat("RGB", ORANGE), exif=b"Exif\0\0nonsense"), ORANGE),
}


@pytest.mark.parametrize("kind", SAVED)
@pytest.mark.parametrize("at_least", [None, 4])
def test_every_kind_of_file_gives_the_colour_that_a_viewer_shows(kind, at_least):
    data, colour = SAVED[kind]
    found = pixels(data, at_least=at_least)
    assert found.shape[-1] == 3
    assert np.abs(found - colour).max() <= 2


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(orientation, file_format, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "photo"
    path.write_bytes(encode(NOISE, file_format, exif=exif))
    with Image.open(path) as stored:
        upright = ImageOps.exif_transpose(stored)
    image = open_image(path, "photo")
    np.testing.assert_array_equal(image, upright)
    assert image.info["full_size"] == ((64, 48) if orientation < 5 else (48, 64))


def test_the_content_decides_the_format(tmp_path):
    (tmp_path / "n02105855_2933.JPEG").write_bytes(encode(NOISE, "PNG"))
    np.testing.assert_array_equal(pixels(tmp_path / "n02105855_2933.JPEG"), NOISE)


def test_a_large_jpeg_is_reduced_while_both_sides_stay_long_enough():
    image = open_image(encode(Image.new("RGB", (1600, 800)), "JPEG"), "x", at_least=101)
    assert (image.size, image.info["full_size"]) == ((400, 200), (1600, 800))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not one of JPEG"),
        (encode(NOISE, "EPS"), "not one of JPEG"),
        (encode(NOISE, "JPEG")[:1500], "cut off"),
        (encode(NOISE, "PNG")[:1500], "cut off"),
        # These hold no pixels, so only a check before decoding can give this cause.
        (png_header(10_000, 8_001), "limit of 80 million pixels"),
        (png_header(100_000, 100_000), "limit of 80 million pixels"),
    ],
    ids=["empty", "html", "eps", "cut jpeg", "cut png", "large", "huge"],
)
def test_an_unreadable_image_is_refused_with_its_name_and_the_cause(data, cause):
    with pytest.raises(Unreadable, match=f"read cat.jpg: .*{cause}"):
        open_image(data, "cat.jpg", at_least=1)


def test_a_square_that_needs_no_scaling_is_an_exact_crop():
    image = Image.fromarray(NOISE[:, :63])
    np.testing.assert_array_equal(Square(48)(image), NOISE[:, 7:55])
    np.testing.assert_array_equal(Square(24, crop=0.5)(image), NOISE[12:36, 19:43])


def test_scaling_down_averages_instead_of_skipping_pixels():
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[::2] = 200
    small = Square(8, grey=True)(Image.fromarray(stripes))
    assert small.shape == (8, 8, 1)
    assert np.abs(small[1:-1].astype(int) - 100).max() <= 1
