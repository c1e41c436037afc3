"""The small text files beside VOC's and YOLO's boxes: the classes, and each split's images."""

from collections.abc import Iterable

from echo_bench.data.intake import Intake
from echo_bench.data.listing import File
from echo_bench.data.split_names import SKIP, option_for, stem
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy
from echo_bench.text_files import read_lines

_CLASS_LISTS = ("classes.txt", "labels.txt", "predefined_classes.txt", "_darknet.labels")


def lines_of(file: File) -> list[str]:
    """Those that are not blank."""
    return list(filter(None, map(tidy, read_lines(file.path))))


def is_class_list(file: File) -> bool:
    return file.base.lower() in _CLASS_LISTS or file.has_suffix(".names")


def read_classes(intake: Intake, files: Iterable[File]) -> list[str]:
    """The names in those of `files` that list the classes. A tool may put one into each folder."""
    intake.reads(found := {file: lines_of(file) for file in filter(is_class_list, files)})
    longest = max(found.values(), key=len, default=[])
    for file, names in found.items():
        if names != longest[: len(names)]:
            raise InputError(f"{file} and another file list different classes. Keep one list.")
    return longest


def read_split_lists(intake: Intake, files: Iterable[File]) -> dict[str, tuple[File, list[str]]]:
    """For training and validation, if there is one for training: a list such as train.txt."""
    # VOC also has a list for each class, such as dog_train.txt.
    named = {
        x: each for x in files if (each := intake.splits.named(stem(x.base))) and not each.subject
    }
    found: dict[str, tuple[File, list[str]]] = {}
    for file, each in sorted(named.items(), key=lambda x: (not x[1].chosen, x[1].doubtful)):
        if each.split in ("train", "validation") and each.split not in found:
            found[each.split] = file, list(dict.fromkeys(lines_of(file)))
        elif each.split in found and named[found[each.split][0]] == each:
            raise InputError(
                f"Both {found[each.split][0]} and {file} could list the {each.split} split. Leave "
                f"one out with {option_for('NAME', SKIP)}."
            )
    if "train" not in found:
        return {}
    # trainval.txt holds the validation images too.
    if len(found) == 2 and named[(file := found["train"][0])].doubtful:
        held = set(found["validation"][1])
        found["train"] = file, [line for line in found["train"][1] if line not in held]
    return dict(sorted(found.items()))
