"""Finds the text files under a path, and the split that each belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.formats import TextFormat, formats
from echo_bench.data.listing import walk
from echo_bench.data.split_names import split_called
from echo_bench.errors import InputError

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
    splits = _split_names([file.relative_to(path) for file in texts])
    train, validation, test = (
        tuple(file for file, split in zip(texts, splits, strict=True) if split == name)
        for name in ("train", "validation", "test")
    )
    if not train:
        raise InputError(
            f"{path} holds no text to train on. Give a folder with .txt, .jsonl or .wet files, "
            "plain or compressed, that are not named as validation or test files; or give one file."
        )
    notes = (
        *_left_out(test, path, "of the test split"),
        *_left_out(sorted(set(visible) - set(texts)), path, "beside the text"),
    )
    return TextFiles(train, validation, notes)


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
    # C4's JSON Lines files end in .json.gz, but a plain .json beside other text is metadata.
    return [file for file in texts if file.suffix.lower() != ".json"] or texts


def _split_names(files: list[Path]) -> list[str]:
    """`test.txt` and `test/` always name a split; `wiki.test.txt` only beside a training file."""
    parts = [[*file.parent.parts, Path(plain_name(file)).stem] for file in files]
    words = [re.split(r"[-_./]", "/".join(names)) for names in parts]
    if any(split_called(word, kind="text") == "train" for names in words for word in names):
        parts = [whole + split for whole, split in zip(parts, words, strict=True)]
    return [split_called(*names, kind="text") or "train" for names in parts]


def _left_out(files: Sequence[Path], root: Path, kind: str) -> list[str]:
    if not files:
        return []
    names = ", ".join(str(file.relative_to(root)) for file in files[:3])
    more = f" and {len(files) - 3:,} more" if len(files) > 3 else ""
    return [f"Files {kind} are not read: {names}{more}."]
