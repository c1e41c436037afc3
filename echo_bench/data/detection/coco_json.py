"""Reads and checks one annotation file in COCO's JSON format."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from echo_bench.data.formats import OtherFormat
from echo_bench.data.listing import composed
from echo_bench.errors import InputError, format_bytes
from echo_bench.file_kinds import refuse_other_kind

MAX_JSON_BYTES = 2_000_000_000
_WANTED = "COCO JSON, Pascal VOC XML or YOLO text"
_LISTS = ("images", "annotations", "categories")
_CROWD = {"0": False, "false": False, "none": False, "1": True, "true": True}


class NotCoco(OtherFormat):
    """Well-formed JSON of some other kind, or none at all."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """An object, with its `bbox` as (left, top, width, height) in pixels."""

    category: str
    bbox: tuple[float, ...]
    area: float
    crowd: bool


@dataclass(frozen=True, slots=True)
class Entry:
    """An image. `size` is the (width, height) that its boxes refer to, where the file gives one."""

    file_name: str
    size: tuple[float, float] | None
    annotations: list[Annotation]


@dataclass(frozen=True)
class CocoFile:
    """The names of the categories and the images, each in order of id."""

    path: Path
    categories: list[str]
    entries: list[Entry]


def read_coco(path: Path) -> CocoFile:
    """The content of the file at `path`. Ids may have gaps, and be numbers or text."""
    document = _parse(path)
    names = {
        key: composed(str(category.get("name") or key)).strip()
        for key, category in _by_id(path, document, "categories")
    }
    entries = {key: _entry(path, key, image) for key, image in _by_id(path, document, "images")}
    if not entries:
        raise InputError(f"{path} lists no images. Give a file that does.")
    for index, item in enumerate(document["annotations"]):
        try:
            entry = _look_up(item, "image_id", entries, "images")
            category = _look_up(item, "category_id", names, "categories")
            entry.annotations.append(_annotation(item, category))
        except ValueError as error:
            raise InputError(
                f"annotations[{index}] in {path} {error}. Mend or remove it."
            ) from None
    return CocoFile(path, list(names.values()), list(entries.values()))


def _parse(path: Path) -> dict[str, Any]:
    try:
        if (size := path.stat().st_size) > MAX_JSON_BYTES:
            raise InputError(
                f"{path} holds {format_bytes(size)}, over the limit of "
                f"{format_bytes(MAX_JSON_BYTES)}. Remove its `segmentation` entries."
            )
        # Given bytes, `json` recognises byte-order marks, UTF-16 and UTF-32.
        document = json.loads(path.read_bytes(), object_hook=_without_outline)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        refuse_other_kind(path, _WANTED)
        raise InputError(
            f"{path} is not UTF-8 text (see byte {error.start}). Give COCO JSON, saved as UTF-8."
        ) from error
    except (json.JSONDecodeError, RecursionError) as error:
        refuse_other_kind(path, _WANTED)
        raise InputError(
            f"{path} is not valid JSON ({error}). Mend it, or export it again."
        ) from error
    for name in _LISTS:
        if not isinstance(document, dict) or not isinstance(document.get(name), list):
            raise NotCoco(
                f"{path} has no list called {name!r}. Give a COCO annotation file, which holds "
                "`images`, `annotations` and `categories`."
            )
    return document


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    # Outlines are most of the official files, and would take gigabytes as Python lists.
    item.pop("segmentation", None)
    return item


def _by_id(path: Path, document: dict[str, Any], name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    items: dict[str, dict[str, Any]] = {}
    for index, item in enumerate(document[name]):
        if not isinstance(item, dict) or item.get("id") is None:
            raise InputError(f"{name}[{index}] in {path} has no `id`. Give it one.")
        key = _key(item["id"])
        if items.setdefault(key, item) != item:
            raise InputError(f"Two {name} in {path} have the id {key}. Give each its own.")
    # Shorter first puts whole numbers in their order.
    return iter(sorted(items.items(), key=lambda pair: (len(pair[0]), pair[0])))


def _key(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _entry(path: Path, key: str, image: dict[str, Any]) -> Entry:
    name = image.get("file_name")
    if not isinstance(name, str) or not name:
        raise InputError(f"The image with id {key} in {path} has no `file_name`. Give it one.")
    width, height = (number(image.get(side) or 0) for side in ("width", "height"))
    if not (width >= 0 and height >= 0):
        raise InputError(
            f"{name} in {path} has the size {image.get('width')!r} x {image.get('height')!r}. "
            "Give `width` and `height` in pixels, or leave them out."
        )
    return Entry(name.replace("\\", "/"), (width, height) if width and height else None, [])


def _look_up(item: Any, field: str, known: dict[str, Any], where: str) -> Any:
    if not isinstance(item, dict) or field not in item:
        raise ValueError(f"has no `{field}`")
    if (key := _key(item[field])) not in known:
        raise ValueError(f"has the {field} {item[field]!r}, which is not among the `{where}`")
    return known[key]


def _annotation(item: dict[str, Any], category: str) -> Annotation:
    given = item.get("bbox")
    bbox = tuple(map(number, given)) if isinstance(given, list) else ()
    if len(bbox) != 4 or math.isnan(sum(bbox)):
        raise ValueError(f"has the bbox {given!r:.80}, not four numbers [left, top, width, height]")
    # A box that was dragged up or to the left has a negative side.
    left, top, width, height = bbox
    bbox = (left + min(width, 0), top + min(height, 0), abs(width), abs(height))
    crowd = _CROWD.get(_key(item.get("iscrowd")).lower())
    if crowd is None:
        raise ValueError(f"has the iscrowd {item['iscrowd']!r}, not 0 or 1")
    area = number(item.get("area"))
    return Annotation(category, bbox, area if area > 0 else bbox[2] * bbox[3], crowd)


def number(value: Any) -> float:
    """A finite number, also from text, or else NaN."""
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return parsed if math.isfinite(parsed) else math.nan
