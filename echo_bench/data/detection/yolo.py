"""Detection data as YOLO has it: a text file for each image, with a line for each box."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from echo_bench import catalog
from echo_bench.data.detection import lists
from echo_bench.data.detection.annotated import Scaled, as_image_set
from echo_bench.data.detection.coco_json import Annotation, CocoFile, Entry, number
from echo_bench.data.formats import ImageFormat, OtherFormat
from echo_bench.data.images.listed.finder import ImageFinder
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.listing import composed, contents, nearby, walk
from echo_bench.errors import InputError
from echo_bench.storage.plain_yaml import is_yaml, parse_yaml
from echo_bench.storage.sheets import tidy

_MOST_CLASSES = 100_000
# A box that leaves the image a little has numbers this far outside 0..1.
_SLACK = 0.1
_FORM = "Write `class centre_x centre_y width height`, in shares of the image from 0 to 1."
_KEYS = {"train": ("train",), "validation": ("val", "valid", "validation")}


def read_yolo(place: Path) -> ImageSet:
    """A YAML file that describes the data, or a folder with images and their text files."""
    place = place.absolute()
    root = place if place.is_dir() else place.parent
    finder, described = ImageFinder(root), _description(place)
    texts = {_key(Path(x)): Path(x) for name, x in walk(root) if name.lower().endswith(".txt")}
    label_of = {x: texts[key] for x in finder.paths for key in _label_keys(x) if key in texts}
    if not label_of:
        raise OtherFormat(
            f"{root} holds no YOLO labels. Put images/a.jpg's boxes into labels/a.txt or "
            "images/a.txt."
        )
    classes: list[str] | None
    if described:
        splits, classes = _splits(*described, finder), _names(*described)
    else:
        found = lists.read_split_lists(set(contents(root)) - set(label_of.values()), root)
        splits = {split: _listed(*each, finder, split) for split, each in found.items()}
        splits = splits or dict(lists.by_folder(finder.paths, root))
        classes = lists.read_classes([*nearby(root), *texts.values()])
    boxes = {
        x: list(_boxes(label_of[x], classes)) if x in label_of else []
        for images in splits.values()
        for x in images
    }
    most = max((int(box.category) for each in boxes.values() for box in each), default=0)
    classes = classes or list(map(str, range(most + 1)))
    files = {}
    for split, images in splits.items():
        images.sort(key=lambda x: (composed(x.name), x))
        entries: list[Entry] = [
            Scaled(x.name, None, [_called(box, classes) for box in boxes[x]]) for x in images
        ]
        source = next((label_of[x].parent for x in images if x in label_of), images[0].parent)
        files[split] = CocoFile(source, classes, entries)
    return as_image_set(files, _notes(boxes, label_of, texts), lambda _, split: splits[split])


def _notes(
    used: Mapping[Path, object], label_of: Mapping[Path, Path], texts: Mapping[str, Path]
) -> list[str]:
    taken = set(label_of.values())
    folders = {label_of[x].parent for x in used if x in label_of}
    bare = [x for x in used if x not in label_of]
    spare = [x for x in texts.values() if x.parent in folders and x not in taken]
    return [
        f"{what}: {len(paths):,}, such as {paths[0].name}."
        for what, paths in (
            ("Images without a text file are taken to show no object", bare),
            (
                "Text files without an image are left out",
                [x for x in spare if not lists.is_class_list(x)],
            ),
        )
        if paths
    ]


def _key(path: Path) -> str:
    return composed(str(path.with_suffix(""))).lower()


def _label_keys(image: Path) -> Iterator[str]:
    """Where an image's text file may be, the likeliest last."""
    yield (key := _key(image))
    for name in ("jpegimages", "images"):
        before, found, after = key.rpartition(f"/{name}/")
        yield from [f"{before}/labels/{after}"] if found else ()


def _description(place: Path) -> tuple[Path, Mapping[str, Any]] | None:
    """The YAML file that gives `names`, and its content."""
    found = []
    for path in (x for x in contents(place) if is_yaml(x.name)):
        try:
            content = parse_yaml(catalog.read_text(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if isinstance(content, Mapping) and "names" in content:
            found.append((path, content))
        elif path == place or path.stem.lower() in ("data", "dataset"):
            raise InputError(f"{path} has no `names`. List the classes in it, as YOLO does.")
    if len(found) > 1:
        raise InputError(f"Both {found[0][0]} and {found[1][0]} describe data. Give one as --data.")
    return found[0] if found else None


def _names(path: Path, content: Mapping[str, Any]) -> list[str]:
    names = content["names"]
    if isinstance(names, Mapping):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(x, str | bool) for x in names):
        raise InputError(f"`names` in {path} must list the classes, or number them from 0.")
    return lists.distinct_classes([tidy(str(name)) for name in names], path)


def _splits(path: Path, content: Mapping[str, Any], finder: ImageFinder) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for split, keys in _KEYS.items():
        given: Any = next((content[key] for key in keys if content.get(key)), [])
        found: list[Path] = []
        for text in given if isinstance(given, list) else [given]:
            if (where := _located(f"{content.get('path') or '.'}/{text}", path)).is_dir():
                found += [x for x in finder.paths if x.is_relative_to(where)]
            else:
                found += _listed(where, [x for _, x in lists.lines_of(where)], finder, split)
        if given and not found:
            raise InputError(f"`{keys[0]}` in {path} holds no images. Check it.")
        splits |= {split: list(dict.fromkeys(found))} if found else {}
    return splits if "train" in splits else dict(lists.by_folder(finder.paths, path.parent))


def _located(text: str, source: Path) -> Path:
    """Paths are written for a trainer's folder or another machine, so their longest end counts."""
    parts = [x for x in PurePosixPath(text.replace("\\", "/")).parts if x not in ("/", "..")]
    ends = (source.parent.joinpath(*parts[start:]) for start in range(len(parts)))
    if found := next(filter(Path.exists, ends), None if parts else source.parent):
        return found
    raise InputError(f"{source} names {text}, which is not in {source.parent}. Correct the path.")


def _listed(path: Path, lines: list[str], finder: ImageFinder, split: str) -> list[Path]:
    found = {line: finder.find(line, path, split) for line in lines}
    if missing := [line for line, image in found.items() if not image]:
        raise InputError(
            f"{path} lists {missing[0]}, and there is no such image. Add or remove it."
        )
    return list(dict.fromkeys(filter(None, found.values())))


def _boxes(path: Path, classes: list[str] | None) -> Iterator[Annotation]:
    """Each has its class's number as its category, and is in shares of the image."""
    for line, text in lists.lines_of(path):
        where, numbers = f"{path}, line {line},", list(map(number, text.split()))
        if len(numbers) > 5 and not math.isnan(sum(numbers)):
            kind = "a box with a score" if len(numbers) == 6 else "an outline, or has keypoints"
            raise InputError(f"{where} has {len(numbers)} numbers, so it is {kind}. {_FORM}")
        if len(numbers) != 5 or math.isnan(sum(numbers)):
            raise InputError(f"{where} is {text[:80]!r}, which is not five numbers. {_FORM}")
        label, x, y, width, height = numbers
        if label % 1 or not 0 <= label < (count := len(classes) if classes else _MOST_CLASSES):
            raise InputError(f"{where} has the class {label:g}. Number them from 0 to {count - 1}.")
        if min(x, y) < -_SLACK or min(width, height) < 0 or max(numbers[1:]) > 1 + _SLACK:
            raise InputError(f"{where} has a box outside 0..1, as if in pixels. {_FORM}")
        bbox = (x - width / 2, y - height / 2, width, height)
        yield Annotation(str(int(label)), bbox, width * height, False)


def _called(box: Annotation, classes: list[str]) -> Annotation:
    return Annotation(classes[int(box.category)], box.bbox, box.area, box.crowd)


FORMAT = ImageFormat("YOLO's folder or YAML file", is_yaml, read_yolo, True, beside_folders=False)
