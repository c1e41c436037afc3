import struct
import zlib

import numpy as np
import pytest

from echo_bench import InputError
from tests.data.images.test_folders import load, rows, write
from tests.tfds_builders import encode

NAMES = ("train/a/1.png", "train/b/1.png", "val/a/1.png")


def grey(root, *levels):
    images = (encode(np.full((4, 4), level, np.uint16)) for level in levels)
    return write(root, dict(zip(NAMES, images, strict=True)))


def colour_png(level):
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"\0" + struct.pack(">HHH", level, level, level)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )


@pytest.mark.parametrize("keep_decoded", [True, False])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_the_brightest_image_sets_the_scale_for_all(tmp_path, bits, keep_decoded):
    root = grey(tmp_path, *(level << (bits - 8) for level in (3, 250, 128)))
    data = load(root, keep_decoded=keep_decoded)
    assert rows(data.train) + rows(data.validation) == [(3, 0), (250, 1), (128, 0)]
    assert [f"as {bits}-bit" in note for note in data.notes] == [True] * (bits < 16)


def test_a_split_that_was_saved_with_fewer_bits_is_pointed_out(tmp_path):
    (note,) = load(grey(tmp_path, 60_000, 500, 200)).notes
    assert "validation split use at most 8 bits" in note


def test_colour_images_that_would_be_black_are_refused_and_dark_ones_are_read(tmp_path):
    with pytest.raises(InputError, match="only their lower 8 bits"):
        load(write(tmp_path / "a", dict.fromkeys(NAMES, colour_png(200))))
    data = load(write(tmp_path / "b", dict.fromkeys(NAMES, colour_png(10 * 256))))
    assert rows(data.validation) == [(10, 0)]
    assert "at most 12 bits" in data.notes[0]
