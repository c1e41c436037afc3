"""Detection data as Pascal VOC has it: an XML file for each image."""

import math
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from echo_bench import catalog
from echo_bench.data.detection import lists
from echo_bench.data.detection.annotated import as_image_set
from echo_bench.data.detection.coco_json import Annotation, CocoFile, Entry, number
from echo_bench.data.formats import ImageFormat, OtherFormat
from echo_bench.data.images.listed.finder import ImageFinder
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.listing import composed, contents, walk
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy

_ROOTS = ("annotation", "annotations")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# A few boxes are dragged up or to the left. With more, the numbers are no corners.
_MOST_REVERSED_SHARE = 0.2


def is_xml(name: str) -> bool:
    return name.lower().endswith(".xml")


def read_voc(place: Path) -> ImageSet:
    """The XML files at any depth of a folder. Their images are in it, or in the folder above."""
    place = place.absolute()
    if not place.is_dir():
        raise InputError(f"{place} is one XML file. Give a folder with a Pascal VOC file an image.")
    xmls = [Path(entry) for name, entry in walk(place) if is_xml(name)]
    if not xmls:
        raise OtherFormat(f"{place} holds no XML files.")
    root = place if (finder := ImageFinder(place)).paths else place.parent
    finder = finder if root == place else ImageFinder(root)
    if not any(finder.has(x.stem) for x in xmls) and _parse(xmls[0]).tag not in _ROOTS:
        raise OtherFormat(f"{place} holds no Pascal VOC files.")
    splits = _listed(xmls, root) or lists.by_folder(xmls, place)
    read = {split: [_read(x, finder, split) for x in paths] for split, paths in splits.items()}
    boxes = [box for found in read.values() for entry, _ in found for box in entry.annotations]
    _check_form(boxes, place)
    classes = _classes(
        {box.category for box in boxes}, [*contents(root), *contents(xmls[0].parent)]
    )
    files, images = {}, {}
    for split, found in read.items():
        found.sort(key=lambda pair: pair[0].file_name)
        entries = [Entry(x.file_name, x.size, [*map(_upright, x.annotations)]) for x, _ in found]
        files[split] = CocoFile(splits[split][0].parent, classes, entries)
        images[split] = [image for _, image in found]
    stems = {composed(x.stem) for x in xmls} | {x.stem for paths in images.values() for x in paths}
    lacking = sum(composed(x.stem) not in stems for x in finder.paths)
    notes = [f"Images without an XML file are left out: {lacking:,}."] if lacking else []
    return as_image_set(files, notes, lambda _, split: images[split])


def _listed(xmls: list[Path], root: Path) -> Mapping[str, list[Path]]:
    """The splits that the lists in ImageSets/Main give, if there are any."""
    homes = dict.fromkeys(x.parent.parent for x in xmls if x.parent != root)
    folders = [x / "ImageSets/Main" for x in {root, *homes} if (x / "ImageSets/Main").is_dir()]
    if len(folders) > 1:
        raise InputError(f"Both {min(folders)} and {max(folders)} list splits. Give one data set.")
    found = lists.read_split_lists(contents(folders[0]), folders[0]) if folders else {}
    by_stem, splits = {composed(x.stem): x for x in xmls}, dict[str, list[Path]]()
    for split, (path, lines) in found.items():
        for name in map(composed, lines):
            if not (xml := by_stem.get(name) or by_stem.get(Path(name.replace("\\", "/")).stem)):
                raise InputError(f"{path} lists {name!r}, which has no XML file. Add or remove it.")
            splits.setdefault(split, []).append(xml)
    return splits if "train" in splits else {}


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(catalog.read_bytes(path).lstrip(b" \t\r\n"))
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is not valid XML ({error}). Mend it, or save it again as UTF-8."
        ) from error


def _read(path: Path, finder: ImageFinder, split: str) -> tuple[Entry, Path]:
    document = _parse(path)
    if document.tag != "annotation":
        kind = "CVAT's XML" if document.tag == "annotations" else f"XML of <{document.tag}>"
        raise InputError(
            f"{path} is {kind}. Export the boxes as Pascal VOC, or move the file away."
        )
    # Files get renamed and keep their <filename>, so their own name goes first.
    stated = document.findtext("{*}filename", "").strip()
    own = stated if Path(stated).stem == path.stem else path.stem
    image = finder.find(own, path, split) or finder.find(stated, path, split)
    size = [number(document.findtext(f"{{*}}size/{{*}}{side}")) for side in ("width", "height")]
    boxes = [_box(item, path) for item in document.iterfind("{*}object")]
    image = image or path.with_name(Path(stated).name or f"{path.stem}.jpg")
    known = (size[0], size[1]) if size[0] > 0 and size[1] > 0 else None
    return Entry(composed(image.name), known, boxes), image


def _box(item: ElementTree.Element, path: Path) -> Annotation:
    """A part of an object, such as a hand, has a box of its own, which is not read."""
    name = tidy(item.findtext("{*}name", ""))
    given = [item.findtext(f"{{*}}bndbox/{{*}}{corner}") for corner in _CORNERS]
    left, top, right, bottom = corners = list(map(number, given))
    if not name or math.isnan(sum(corners)):
        raise InputError(
            f"{path} has an <object> with the name {name!r} and the corners {given}. Give each a "
            f"<name>, and a <bndbox> with numbers for {', '.join(_CORNERS)}."
        )
    width, height = right - left, bottom - top
    return Annotation(name, (left, top, width, height), abs(width * height), False)


def _upright(box: Annotation) -> Annotation:
    left, top, width, height = box.bbox
    bbox = (left + min(width, 0), top + min(height, 0), abs(width), abs(height))
    return Annotation(box.category, bbox, box.area, box.crowd)


def _check_form(boxes: list[Annotation], place: Path) -> None:
    remedy = "Write each <bndbox> as two corners, in pixels."
    if boxes and all(max(box.bbox) <= 1 for box in boxes):
        raise InputError(f"The boxes in {place} are scaled to 0..1. {remedy}")
    if (count := sum(min(x.bbox[2:]) < 0 for x in boxes)) > max(
        _MOST_REVERSED_SHARE * len(boxes), 1
    ):
        raise InputError(
            f"Of the boxes in {place}, {count:,} end before they start, as if xmax and ymax were "
            f"a width and a height. {remedy}"
        )


def _classes(used: set[str], nearby: list[Path]) -> list[str]:
    """In the order of a list of them, if there is one, and otherwise in that of their names."""
    listed = [
        name
        for name in lists.read_classes(nearby) or ()
        if "background" not in name or name in used
    ]
    return listed + sorted(used - set(listed))


FORMAT = ImageFormat("a folder of Pascal VOC XML", is_xml, read_voc, True, beside_folders=False)
