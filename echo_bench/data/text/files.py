"""Finds the text files under a path, and the split that each belongs to."""

import re
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.formats import TextFormat, formats
from echo_bench.data.listing import walk
from echo_bench.data.split_names import IGNORE_NAMES, SKIP, named, option_for, split_in, splits_of
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError
from echo_bench.file_kinds import other_kind_among

_TABLES = (".csv", ".tsv")
_COMPRESSED = (".gz", ".bz2", ".xz")
# The last form is that of shards without an extension, such as LM1B's news.en-00001-of-00100.
_LINES = re.compile(r"(\.(txt|text|tokens|raw)|-\d+-of-\d+)$")
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying)(\.txt)?")


@dataclass(frozen=True)
class TextFiles:
    """The files to read, in a fixed order, and sentences about those that are not read."""

    train: tuple[Path, ...]
    validation: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def find_text_files(path: Path) -> TextFiles:
    """One file, whatever its name, or the text files at any depth of a folder."""
    if path.is_file():
        return TextFiles((path,))
    visible = sorted(Path(entry) for _, entry in walk(path))
    texts = _texts(visible)
    parts = {file: (*file.relative_to(path).parent.parts, _stem(file)) for file in texts}
    found = splits_of(parts.values())
    splits: dict[str, list[Path]] = {"train": [], "validation": [], "test": [], SKIP: []}
    for file, names in parts.items():
        each = found.get(names)
        if each and each.doubtful:
            name = next(name for name in names if named(name))
            raise InputError(
                f"Cannot tell by its name which split {file} is in. Say so, as in "
                f"{option_for(name, each.split)}, or add --set splits={IGNORE_NAMES} to train "
                "on all files."
            )
        splits[each.split if each else "train"].append(file)
    if not splits["train"]:
        unread = other_kind_among(x for x in visible if x not in parts)
        raise InputError(
            f"{path} holds no text to train on. Give one file, or a folder with .txt, .jsonl, .csv "
            "or .wet files that are not named as validation or test files. To train on such "
            f"files, add --set splits={IGNORE_NAMES}.{unread}"
        )
    others = sorted([*set(visible) - set(texts), *splits[SKIP]])
    notes = [
        *not_read("Files of the test split", [x.relative_to(path) for x in splits["test"]]),
        *not_read("Files beside the text", [x.relative_to(path) for x in others]),
    ]
    if alike := [
        file.relative_to(path)
        for file, names in parts.items()
        if names not in found and split_in(names[-1]) not in (None, "train")
    ]:
        notes.append(f"Trained on, though a word of the name is a split's: {listed(alike)}.")
    return TextFiles(tuple(splits["train"]), tuple(splits["validation"]), tuple(notes))


def plain_name(path: Path) -> str:
    """A file's name in lower case, without the extension of its compression."""
    return (path.stem if path.suffix.lower() in _COMPRESSED else path.name).lower()


def _texts(files: list[Path]) -> list[Path]:
    present = set(files)
    # `gunzip -k` leaves the same text twice.
    files = [
        f for f in files if f.suffix.lower() not in _COMPRESSED or f.with_suffix("") not in present
    ]
    files = [file for file in files if not _ABOUT_THE_DATA.fullmatch(plain_name(file))]
    suffixes = tuple(suffix for each in formats(TextFormat) for suffix in each.suffixes)
    texts = [f for f in files if _LINES.search(plain_name(f)) or plain_name(f).endswith(suffixes)]
    # C4's JSON Lines files end in .json.gz, but a plain .json or a table beside other text is
    # metadata.
    records = [file for file in texts if not plain_name(file).endswith(_TABLES)]
    return [file for file in records if file.suffix.lower() != ".json"] or records or texts


def _stem(file: Path) -> str:
    """The name without its extensions. Its capitals stay, since they part words."""
    name = file.stem if file.suffix.lower() in _COMPRESSED else file.name
    return name if re.search(r"-\d+-of-\d+$", name) else Path(name).stem
