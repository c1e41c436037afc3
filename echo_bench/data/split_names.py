"""Tells the training, validation and test splits by the names that people give them."""

import re

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "eval"),
    "test": ("test", "testing", "heldout", "t10k"),
}
# These are ordinary words in one kind of data. As splits they would change stored studies' data.
_ORDINARY = {"images": {"heldout"}, "text": {"eval", "t10k"}, "TFDS text": {"eval", "valid"}}
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}


def split_called(*names: str, kind: str = "images") -> str | None:
    """`train`, `validation` or `test`, by the first of `names` that is the name of a split."""
    candidates = (name for name in map(str.lower, names) if name not in _ORDINARY[kind])
    return next(filter(None, map(_SPLIT_OF.get, candidates)), None)


def words(name: str) -> list[str]:
    """The words of a name such as x_train or valImages, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]
