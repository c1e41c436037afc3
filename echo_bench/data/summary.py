"""Tells the user in a few lines how the data was understood."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from echo_bench.data.dataset import Data
from echo_bench.data.splits import as_split
from echo_bench.errors import InputError

_TITLES = {"train": "Training", "validation": "Validation", "test": "Test"}
_CLASSES_SHOWN = 5


class Unreadable:
    """Refuses the first bad row, clip or volume, or with `skip` counts them all."""

    def __init__(self, kind: str, skip: bool) -> None:
        self._kind, self._skip, self._names = kind, skip, list[str]()

    def add(self, name: object, cause: str) -> None:
        """`cause` goes on from the name, as in "is cut off"."""
        if not self._skip:
            raise InputError(
                f"{name}: it {cause}. Mend it, or leave out all such {self._kind} with "
                "--set skip_unreadable=true."
            )
        self._names.append(str(name).rpartition("/")[2].replace(", ", " "))

    @property
    def notes(self) -> list[str]:
        if not self._names:
            return []
        return [f"Unreadable {self._kind} skipped: {len(self._names):,} ({listed(self._names)})."]


def describe(data: Data) -> list[str]:
    """Each split with its size and its files, the first classes, and the data's own notes."""
    lines = []
    for split, title in _TITLES.items():
        if (examples := getattr(data, split)) is not None:
            size = None
            with suppress(InputError):  # A test split is checked only when it is used.
                size = as_split(examples).size
            count = "an unknown number of" if size is None else f"{size:,}"
            source = f" from {data.sources[split]}" if split in data.sources else ""
            lines.append(f"{title}: {count} example{'s' * (size != 1)}{source}.")
    if data.classes:
        lines.append(f"Classes ({len(data.classes):,}): {listed(data.classes, _CLASSES_SHOWN)}.")
    return [*lines, *data.notes]


def listed(names: Sequence[object], most: int = 3) -> str:
    """The first few names, and the number of the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def not_read(kind: str, names: Sequence[object]) -> list[str]:
    """The note on what is left out, if anything is."""
    return [f"{kind} are not read: {listed(names)}."] if names else []


def in_both_splits(images: Mapping[str, Iterable[object]]) -> list[str]:
    """The note on validation images that are trained on, if any are. `images` is by split."""
    if both := set(images["train"]).intersection(images.get("validation", ())):
        return [
            f"Validation images that are also training images: {len(both):,}. "
            "The metrics will look better than they are."
        ]
    return []
