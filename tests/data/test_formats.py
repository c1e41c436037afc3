"""A new format is one new file and one line in `MODULES`."""

import dataclasses
import gzip

import numpy as np
import pytest
from PIL import Image

from echo_bench import InputError
from echo_bench.data import formats
from echo_bench.data.images import load_images
from tests import blobs, texts, web

IMAGE_LIST = '''
"""A .list file names an image and its class on each line."""

from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.stored import ImageFiles, ImageSet, is_image


def read(intake, lists):
    names, kinds = zip(*map(str.split, lists[0].read().decode().splitlines()))
    images, classes = {x.name: x for x in intake.near(is_image)}, sorted(set(kinds))
    intake.reads([*lists, *images.values()])
    files = ImageFiles([images[x] for x in names], list(map(classes.index, kinds)), names)
    return ImageSet({"train": files}, classes)


FORMAT = ImageFormat("a .list file", lambda file: file.has_suffix(".list"), read)
'''
BARS = '''
"""A .bars file has a bar between documents."""

from echo_bench.data.formats import TextFormat

FORMAT = TextFormat((".bars",), lambda reader, stream, path: stream.read().decode().split("|"))
'''


@pytest.fixture
def register(tmp_path, monkeypatch):
    def add(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(formats, "MODULES", [*formats.MODULES, name])

    return add


@pytest.fixture
def photos(tmp_path):
    """Images whose grey level is their number, in a folder that is not their class."""
    names = [f"day/{n}.png" for n in range(10)]
    for level, name in enumerate(names):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(tmp_path / "photos" / name)
    lines = (f"{name} {('even', 'odd')[n % 2]}" for n, name in enumerate(names))
    (tmp_path / "photos/all.list").write_text("\n".join(lines))
    return tmp_path / "photos"


@pytest.mark.parametrize("path", ["{local}", "{local}/all.list", "{url}/", "{url}/all.list"])
def test_a_new_format_of_images_is_read_from_a_disk_or_a_server(
    path, register, photos, tmp_path, monkeypatch
):
    register("image_list", IMAGE_LIST)
    monkeypatch.setenv("ECHO_BENCH_CACHE", str(tmp_path / "cache"))
    workload = dataclasses.replace(blobs.workload, data=lambda path: load_images(path, None, 4, 4))
    with web.serving(photos) as server:
        data = workload.load_data(path.format(local=photos, url=server.url), {})
    assert (data.classes, data.streamed is not None) == (("even", "odd"), "url" in path)
    rows = [
        (image[0, 0, 0], label)
        for split in (data.train, data.validation)
        for image, label in zip(*split.take(np.arange(split.size)).values(), strict=True)
    ]
    assert sorted(rows) == [(n, n % 2) for n in range(10)]


def test_messages_offer_a_new_format(register):
    register("image_list", IMAGE_LIST)
    with pytest.raises(InputError, match=r"needs --data: .*a \.list file"):
        load_images(None, None, 4, 4)


def test_a_new_format_of_text_is_found_in_a_folder_and_may_be_compressed(register, tmp_path):
    register("bars", BARS)
    lines = texts.sentences(60)
    (folder := tmp_path / "text").mkdir()
    (folder / "train.bars.gz").write_bytes(gzip.compress("|".join(lines[:50]).encode()))
    (folder / "valid.BARS").write_text("|".join(lines[50:]))
    data = texts.load(folder)
    assert (texts.decoded(data, "train"), texts.decoded(data, "validation")) == (
        lines[:50],
        lines[50:],
    )
