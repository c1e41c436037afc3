"""The same boxes give the same examples as VOC XML, as YOLO text and as COCO JSON."""

import json

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.detection import load_detection
from tests.coco_files import BOX, picture, write_split

LINE = "1 0.25 0.3125 0.25 0.375\n"
XML = """<annotation><filename>old name.png</filename>
<size><width>64</width><height>32</height></size>
<object><part><name>ear</name>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>
</part><name> dog </name>
<bndbox><ymin>4</ymin><xmin>8.0</xmin><xmax>24</xmax><ymax>16</ymax></bndbox>
</object></annotation>"""
CLASSES = "cat\r\ndog\r\n\r\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            picture(BOX).save(folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def laid_out(image, boxes, content):
    """Three training images and two for validation, whose names overlap if the folders differ."""
    names = [("train", n) for n in range(3)] + [("val", n) for n in range(2)]
    pairs = ((image, None), (boxes, content))
    return {path.format(s=s, n=n): x for s, n in names for path, x in pairs}


def load(place, **options):
    return load_detection(str(place), None, 16, 16, **options)


def assert_same(found, expected):
    assert list(found.classes) == list(expected.classes)
    for split in ("train", "validation"):
        assert getattr(found, split).keys() == getattr(expected, split).keys()
        for name, values in getattr(expected, split).items():
            np.testing.assert_array_equal(getattr(found, split)[name], values, err_msg=name)


VOC = laid_out("JPEGImages/{s}{n}.png", "Annotations/{s}{n}.xml", XML) | {
    "ImageSets/Main/val.txt": "\ufeffval0\r\nval1\r\n",
    "ImageSets/Main/dog_train.txt": "train0 1\n",
    "ImageSets/Main/test.txt": "withheld\n",
    "labels.txt": "_background_\ncat\ndog\n",
}
YOLO = laid_out("images/{s}/{n}.png", "labels/{s}/{n}.txt", LINE)
YAML = "path: /home/me/pets\ntrain: images/train\nval: images/val\nnames: {1: dog, 0: cat}\n"
LAYOUTS = {
    "voc": (VOC | {"ImageSets/Main/train.txt": "train2\ntrain0\ntrain1"}, ""),
    "voc trainval": (
        VOC | {"ImageSets/Main/trainval.txt": "train0\ntrain1\ntrain2\nval0"},
        "Annotations",
    ),
    "voc beside": (
        laid_out("{s}/{n}.png", "{s}/{n}.xml", XML.encode("utf-16")) | {"classes.txt": CLASSES},
        "",
    ),
    "ultralytics": (YOLO | {"data.yaml": YAML}, ""),
    "its yaml": (YOLO | {"data.yaml": YAML}, "data.yaml"),
    "no yaml": (YOLO | {"classes.txt": CLASSES, "notes.json": "{}"}, ""),
    "roboflow": (
        laid_out("{s}/images/{n}.png", "{s}/labels/{n}.txt", f"\ufeff{LINE}\r\n")
        | {"data.yaml": "train: ../train/images\nval: ../val/images\nnames: ['cat', 'dog']"},
        "",
    ),
    "darknet": (
        laid_out("obj/{s}{n}.png", "obj/{s}{n}.txt", LINE.replace(" ", "\t"))
        | {"obj.names": CLASSES, "valid.txt": "data\\obj\\val0.png\ndata\\obj\\val1.png"}
        | {"train.txt": "".join(f"data/obj/train{n}.png\n" for n in range(3))},
        "",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_like_coco(tmp_path, layout):
    for split, count in (("train", 3), ("val", 2)):
        write_split(
            tmp_path / f"coco/{split}/boxes.json", tmp_path / f"coco/{split}", count, marked=False
        )
    files, inside = LAYOUTS[layout]
    assert_same(load(write(tmp_path / "data", files) / inside), load(tmp_path / "coco"))


def test_images_without_boxes_are_counted(tmp_path):
    data = load(
        write(tmp_path / "a", YOLO | {"images/train/9.png": None, "labels/val/7.txt": LINE})
    )
    assert (data.train["labels"].tolist(), list(data.classes)) == ([[1]] * 3 + [[-1]], ["0", "1"])
    assert all(x in " ".join(data.notes) for x in ("no object: images/train/9.png", "val/7.txt"))
    data = load(write(tmp_path / "b", LAYOUTS["voc"][0] | {"JPEGImages/9.png": None}))
    assert "without annotations are not read: JPEGImages/9.png." in data.notes[0]


@pytest.mark.parametrize(
    ("layout", "name", "content", "message"),
    [
        ("no yaml", "labels/val/0.txt", "1 16 10 16 12", "line 1, has a box outside 0..1"),
        ("no yaml", "labels/val/0.txt", "\n1 .2 .3 .2 .3 .9", "line 2, .* a box with a score"),
        ("no yaml", "labels/val/0.txt", "1 .2 .3 .2 .3 .4 .5", "an outline"),
        ("no yaml", "labels/val/0.txt", "1 0,2 0,3 0,2 0,3", "not five numbers"),
        ("no yaml", "labels/val/0.txt", "2 .2 .3 .2 .3", "Number them from 0 to 1"),
        ("no yaml", "labels/val/classes.txt", "dog\ncat", "list different classes"),
        ("ultralytics", "data.yaml", YAML.replace("images/val", "images/dev"), "images/dev, which"),
        ("ultralytics", "data.yaml", YAML.replace("0: cat", "2: cat"), "number them from 0"),
        ("ultralytics", "data.yaml", YAML.replace("names", "classes"), "data.yaml has no `names`"),
        ("ultralytics", "data.yaml", "", "data.yaml has no `names`"),
        ("voc", "Annotations/val0.xml", XML[:-20], "val0.xml is not valid XML"),
        ("voc", "Annotations/val0.xml", XML.replace("8.0", "8,5"), "numbers for xmin"),
        ("voc", "Annotations/val0.xml", XML.replace(">64<", ">32<"), "has its boxes on 32 x 32"),
        ("voc", "Annotations/val0.xml", "<annotations/>", "CVAT's XML"),
        ("voc", "ImageSets/Main/val.txt", "val7", "'val7', which has no XML file"),
    ],
)
def test_a_doubtful_file_is_refused_by_its_cause(tmp_path, layout, name, content, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, LAYOUTS[layout][0] | {name: content}))


def test_a_no_break_space_makes_no_second_class(tmp_path):
    files = laid_out("{s}/{n}.png", "{s}/{n}.xml", XML.replace("dog", "hot dog"))
    files["train/0.xml"] = XML.replace("dog", "hot\xa0dog")
    assert load(write(tmp_path, files)).classes == ("hot dog",)


def test_voc_boxes_that_are_no_corners_are_refused(tmp_path):
    sides = laid_out("{s}/{n}.png", "{s}/{n}.xml", XML.replace(">24<", ">5<"))
    with pytest.raises(InputError, match="a width and a height"):
        load(write(tmp_path, sides))


def test_the_blood_cells_are_the_same_in_all_three_forms(tmp_path, real_data):
    source, voc, yolo = real_data / "bccd", tmp_path / "voc", tmp_path / "yolo"
    write(voc, {"classes.txt": "RBC\nWBC\nPlatelets"})
    for name in ("Annotations", "ImageSets", "JPEGImages"):
        (voc / name).symlink_to(source / name)
    for split in ("train", "val"):
        document = json.loads((source / f"coco/instances_{split}.json").read_text())
        for image in document["images"]:
            lines = [
                f"{x['category_id'] - 1} {(a + w / 2) / 640:.6f} {(b + h / 2) / 480:.6f} "
                f"{w / 640:.6f} {h / 480:.6f}\n"
                for x in document["annotations"]
                for a, b, w, h in [x["bbox"]] * (x["image_id"] == image["id"])
            ]
            name = f"{split}/{image['file_name']}"
            write(
                yolo,
                {name.replace(".jpg", ".txt"): "".join(lines), "x.names": "RBC\nWBC\nPlatelets"},
            )
            (yolo / name).symlink_to(source / "JPEGImages" / image["file_name"])
    expected = load(source)
    assert_same(load(voc), expected)
    assert_same(load(yolo), expected)
    assert load(source / "Annotations").classes == ("Platelets", "RBC", "WBC")
