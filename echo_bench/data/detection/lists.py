"""The small text files beside VOC's and YOLO's boxes: the classes, and each split's images."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from echo_bench import catalog
from echo_bench.data.split_names import IGNORE_NAMES, Sign, named, one_for_each_split, splits_of
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy

READ_SPLITS = ("train", "validation")
_CLASS_LISTS = ("classes.txt", "labels.txt", "predefined_classes.txt", "_darknet.labels")


def lines_of(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that are not blank."""
    lines = enumerate(catalog.read_text(path).splitlines(), 1)
    return [(number, text) for number, line in lines if (text := line.strip(" \t\ufeff\x1a\xa0"))]


def is_class_list(path: Path) -> bool:
    return path.name.lower() in _CLASS_LISTS or path.suffix.lower() == ".names"


def read_classes(files: Iterable[Path]) -> list[str] | None:
    """The names in those of `files` that list the classes. A tool may put one into each folder."""
    found = {x: [tidy(name) for _, name in lines_of(x)] for x in filter(is_class_list, files)}
    if not found:
        return None
    longest = max(found, key=lambda path: len(found[path]))
    for path, names in found.items():
        if names != found[longest][: len(names)]:
            raise InputError(f"{path} and {longest} list different classes. Keep one list.")
    return distinct_classes(found[longest], longest)


def distinct_classes(names: list[str], source: Path) -> list[str]:
    if len(set(names)) < len(names):
        raise InputError(
            f"{source} has the class {max(names, key=names.count)!r} twice. Rename one."
        )
    return names


def read_split_lists(files: Iterable[Path], place: Path) -> dict[str, tuple[Path, list[str]]]:
    """For each split that has one among `files`: a list such as train.txt, and its lines."""
    lists = {x.name: x for x in files if x.suffix.lower() == ".txt"}
    # VOC also has a list for each class, such as dog_train.txt.
    names = {name: x for name, path in lists.items() if (x := named(path.stem))}
    names = {name: x for name, x in names.items() if not x.subject or x.sign == Sign.CHOSEN}
    chosen = one_for_each_split(names, place)
    found = {
        split: (lists[name], list(dict.fromkeys(line for _, line in lines_of(lists[name]))))
        for split, name in chosen.items()
        if split in READ_SPLITS
    }
    # trainval.txt holds the validation images too.
    if len(found) == 2 and names[chosen["train"]].doubtful:
        held, (path, lines) = set(found["validation"][1]), found["train"]
        found["train"] = path, [line for line in lines if line not in held]
    return found if "train" in found else {}


def by_folder(files: Iterable[Path], root: Path) -> Mapping[str, list[Path]]:
    """The files of each split that is read, by their folders' names. Others are for training."""
    folders = {path: path.relative_to(root).parent.parts for path in files}
    names = splits_of(set(folders.values()))
    splits: dict[str, list[Path]] = {}
    for path, folder in folders.items():
        splits.setdefault(names[folder].split if folder in names else "train", []).append(path)
    if "train" not in splits:
        raise InputError(
            f"{root} has no training split: its folders are named as validation or test splits. "
            f"Add one, or add --set splits={IGNORE_NAMES}."
        )
    return {split: splits[split] for split in READ_SPLITS if split in splits}
