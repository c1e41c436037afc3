"""Recognises boxes that are not in COCO's form, which is [left, top, width, height] in pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from echo_bench.data.detection.coco_json import CocoFile
from echo_bench.data.images.decode import UnreadableImage, open_image
from echo_bench.errors import InputError

# Rounding and careless drawing take a box this far past the edge, in shares of the image.
_SLACK = 0.05
_FEWEST_BOXES = 3
_OVERHANGING_SHARE = 0.2
# Valid files may have a few odd boxes, and so may those in another form.
_NEARLY_ALL = 0.95
_MOST_OPENED = 200
_REMEDY = "Write each `bbox` as [left, top, width, height] in pixels"


def check_box_form(file: CocoFile, images: Sequence[Path]) -> None:
    """Refuses a file whose boxes as a whole make sense only in another form."""
    rows = [(index, x) for index, entry in enumerate(file.entries) for x in entry.annotations]
    rows = [(index, x) for index, x in rows if min(x.bbox[2:]) > 0]
    if not rows:
        return
    boxes = np.array([x.bbox for _, x in rows])
    start, end = boxes[:, :2], boxes[:, 2:]
    such_as = f"The boxes in {file.path}, such as [{', '.join(f'{x:g}' for x in boxes[0])}],"
    if (boxes.max(axis=1) <= 1 + _SLACK).mean() >= _NEARLY_ALL and (boxes % 1).any():
        raise InputError(f"{such_as} are scaled to 0..1, and so would cover no pixel. {_REMEDY}.")
    if len(rows) < _FEWEST_BOXES or (end > start).all(axis=1).mean() < _NEARLY_ALL:
        return
    sizes = _sizes(file, images)[[index for index, _ in rows]]
    known = ~np.isnan(sizes[:, 0])
    overhang = (start + end > sizes * (1 + 2 * _SLACK)).any(axis=1)
    as_corners_fit = not (end > sizes * (1 + _SLACK)).any(axis=1).mean() > 1 - _NEARLY_ALL
    areas = np.array([x.area for _, x in rows])
    of_corners, of_sides = (np.isclose(areas, x.prod(axis=1), 1e-3) for x in (end - start, end))
    if (of_corners & ~of_sides).mean() > 0.5:
        evidence = "their `area` is that between two corners"
    elif as_corners_fit and overhang.sum() >= max(_OVERHANGING_SHARE * known.sum(), 2):
        evidence = f"as widths and heights, {overhang.sum():,} of {known.sum():,} leave the image"
    else:
        return
    raise InputError(
        f"{such_as} look like corners [x1, y1, x2, y2]: {evidence}. {_REMEDY}, inside its image."
    )


def _sizes(file: CocoFile, images: Sequence[Path]) -> np.ndarray:
    """Each image's width and height, or NaN. The first that the file gives none for are opened."""
    sizes = np.array([entry.size or (np.nan, np.nan) for entry in file.entries], float)
    for index in np.flatnonzero(np.isnan(sizes[:, 0]))[:_MOST_OPENED]:
        try:
            sizes[index] = open_image(images[index], "", at_least=1).info["full_size"]
        except UnreadableImage:  # It is named when the images are checked.
            continue
    return sizes
