"""Finds the files of one kind under `--data`, and the split that each belongs to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.listing import walk
from echo_bench.data.split_names import IGNORE_NAMES, SKIP, choosing_splits, splits_of
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError
from echo_bench.file_kinds import other_kind_among
from echo_bench.storage.files import is_url


@dataclass(frozen=True)
class Found:
    """`files` has `train`, and `validation` and `test` if any file is named so."""

    root: Path
    files: Mapping[str, Sequence[Path]]
    notes: Sequence[str] = ()

    def name(self, file: Path) -> str:
        """The same wherever the data is."""
        return file.relative_to(self.root).as_posix()

    @property
    def sources(self) -> dict[str, str]:
        tops = {k: [self.name(x).partition("/")[0] for x in xs] for k, xs in self.files.items()}
        return {split: listed(list(dict.fromkeys(names))) for split, names in tops.items()}

    @property
    def stamps(self) -> list[object]:
        return [(split, stamps(files)) for split, files in self.files.items()]


def local_path(path: str | None, wanted: str) -> Path:
    """`wanted` tells a user who gives no data which would do."""
    if not path:
        raise InputError(f"This workload needs --data: {wanted}.")
    if is_url(path):
        raise InputError(f"{path} is too large to copy, and must be local. Add --cache FOLDER.")
    if not (place := Path(path).expanduser()).exists():
        raise InputError(f"There is no file or folder at {path}. Check the path.")
    return place


def find_files(
    path: str | None,
    wanted: str,
    fits: Callable[[Path], bool],
    splits: str | None = None,
    *,
    by_file_name: bool = True,
) -> Found:
    """One file whatever its name, or those at any depth of a folder that `fits` takes.

    Folders' names tell the split, and with `by_file_name` files' names too. See `choosing_splits`.
    """
    if (root := local_path(path, wanted)).is_file():
        return Found(root.parent, {"train": [root]})
    visible = [Path(entry) for _, entry in walk(root)]
    if not (files := list(filter(fits, visible))):
        raise InputError(f"{root} holds nothing to read. Give {wanted}.{other_kind_among(visible)}")
    names = {x: x.relative_to(root).parts[: None if by_file_name else -1] for x in files}
    with choosing_splits(splits):
        named = splits_of(set(names.values()))
    by_split: dict[str, list[Path]] = {}
    for file in files:
        if (each := named.get(names[file])) and each.doubtful:
            raise InputError(
                f"Cannot tell by its name which split {file} is in. Say so with --set "
                f"splits=NAME:{each.split}, or add --set splits={IGNORE_NAMES} to train on all."
            )
        by_split.setdefault(each.split if each else "train", []).append(file)
    if "train" not in by_split:
        raise InputError(
            f"All data in {root} is named as validation or test data. To train on it, add "
            f"--set splits={IGNORE_NAMES}."
        )
    skipped = [x.relative_to(root) for x in by_split.pop(SKIP, ())]
    return Found(root, by_split, not_read("Files that `splits` skips", skipped))


def stamps(files: Iterable[Path]) -> list[object]:
    """What changes when any of these files does. A broken link has no status."""
    statuses = ((x.absolute(), x.stat() if x.exists() else None) for x in files)
    return [(str(name), x and (x.st_size, x.st_mtime_ns)) for name, x in statuses]
