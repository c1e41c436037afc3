"""Writes small detection data sets, as COCO JSON or in the layout of TFDS's coco/2017."""

import json
import zlib

import numpy as np
from PIL import Image

RED = (255, 0, 0)
BOX = [8, 4, 16, 12]
CATEGORIES = [{"id": 3, "name": "cat"}, {"id": 17, "name": "dog"}]


def picture(box=BOX, size=(64, 32)):
    """A black image with a red box at (left, top, width, height)."""
    image = Image.new("RGB", size)
    image.paste(RED, (box[0], box[1], box[0] + box[2], box[1] + box[3]))
    return image


def red_box(pixels):
    """Where the red pixels are, as shares (left, top, right, bottom)."""
    rows, columns = (np.asarray(pixels)[..., 0] > 127).nonzero()
    corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return np.array(corners) / np.tile(pixels.shape[1::-1], 2)


def document(names, box=BOX):
    """Annotations with one dog in each of the images called `names`."""
    return {
        "images": [
            {"id": 10 * i, "file_name": name, "width": 64, "height": 32}
            for i, name in enumerate(names)
        ],
        "annotations": [
            {"id": i, "image_id": 10 * i, "category_id": 17, "bbox": list(box), "iscrowd": 0}
            for i in range(len(names))
        ],
        "categories": CATEGORIES,
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_split(annotations, images, count=2, box=BOX, marked=True):
    """Writes `count` pictures into the folder `images`, and the file that describes them."""
    names = [f"{i}.png" for i in range(count)]
    images.mkdir(parents=True, exist_ok=True)
    for name in names:
        # A dark corner sets each picture apart from all others.
        image, mark = (
            picture(box),
            zlib.crc32(f"{annotations.stem[-3:]}{images.name}{name}".encode()),
        )
        image.putpixel((63, 31), (0, mark % 256, mark >> 24) if marked else (0, 0, 0))
        image.save(images / name)
    return write_json(annotations, document(names, box))


def coco_2017_features(tfds, classes):
    """What TFDS's builder declares. Building that one needs TensorFlow."""
    return tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(encoding_format="jpeg"),
            "image/filename": tfds.features.Text(),
            "image/id": np.int64,
            "objects": tfds.features.Sequence(
                {
                    "id": np.int64,
                    "area": np.int64,
                    "bbox": tfds.features.BBoxFeature(),
                    "label": tfds.features.ClassLabel(names=classes),
                    "is_crowd": np.bool_,
                }
            ),
        }
    )


def coco_2017_record(tfds, index, jpeg, objects):
    """A record of a 64 x 32 image. `objects` are (label, [left, top, width, height], is_crowd)."""
    return {
        "image": jpeg,
        "image/filename": f"{index:012}.jpg",
        "image/id": index,
        "objects": [
            {
                "id": number,
                "area": width * height,
                "bbox": tfds.features.BBox(
                    xmin=x / 64, ymin=y / 32, xmax=(x + width) / 64, ymax=(y + height) / 32
                ),
                "label": label,
                "is_crowd": crowd,
            }
            for number, (label, (x, y, width, height), crowd) in enumerate(objects)
        ],
    }
