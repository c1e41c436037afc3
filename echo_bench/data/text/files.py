"""Finds the text files under a path, and the split that each belongs to."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.errors import InputError

_COMPRESSED = (".gz", ".bz2", ".xz")
# The last form is that of shards without an extension, such as LM1B's news.en-00001-of-00100.
_TEXT = re.compile(r"(\.(txt|text|tokens|raw|jsonl|ndjson|wet)|-\d+-of-\d+)$")
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying)(\.txt)?")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "heldout"), "test"),
}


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
    if not path.is_dir():
        raise InputError(f"There is no file or folder at {path}. Check the path given to --data.")
    visible = sorted(_walk(path))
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


def _walk(folder: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if folder.resolve() in parents:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Mend or move it.") from error
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), parents | {folder.resolve()})
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry)


def _texts(files: list[Path]) -> list[Path]:
    present = set(files)
    # `gunzip -k` leaves the same text twice.
    files = [
        f for f in files if f.suffix.lower() not in _COMPRESSED or f.with_suffix("") not in present
    ]
    files = [file for file in files if not _ABOUT_THE_DATA.fullmatch(plain_name(file))]
    texts = [file for file in files if _TEXT.search(plain_name(file))]
    # C4's JSON Lines files end in .json.gz, but a plain .json beside them is metadata.
    json = [file for file in files if plain_name(file).endswith(".json")]
    texts += [file for file in json if file.suffix.lower() in _COMPRESSED]
    return sorted(texts or json)


def _split_names(files: list[Path]) -> list[str]:
    """`test.txt` and `test/` always name a split; `wiki.test.txt` only beside a training file."""
    parts = [[*map(str.lower, file.parent.parts), Path(plain_name(file)).stem] for file in files]
    words = [re.split(r"[-_./]", "/".join(names)) for names in parts]
    by_word = any(_SPLITS.get(word) == "train" for names in words for word in names)
    return [
        next(
            (_SPLITS[name] for name in (*whole, *(split if by_word else ())) if name in _SPLITS),
            "train",
        )
        for whole, split in zip(parts, words, strict=True)
    ]


def _left_out(files: Sequence[Path], root: Path, kind: str) -> list[str]:
    if not files:
        return []
    names = ", ".join(str(file.relative_to(root)) for file in files[:3])
    more = f" and {len(files) - 3:,} more" if len(files) > 3 else ""
    return [f"Files {kind} are not read: {names}{more}."]
