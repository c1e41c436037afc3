"""Tells the training, validation and test splits by the names that people give them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import IntEnum

from echo_bench.data.listing import composed
from echo_bench.errors import InputError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "eval", "development", "evaluation"),
    "test": ("test", "testing", "t10k", "heldout", "holdout"),
}
IGNORE_NAMES = "ignore_names"
SKIP = "skip"
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}
# Words that say nothing of what the data shows, as in train_images and test-00001-of-00004.
_FILLER = r"sets?|data(?:set)?|splits?|images?|imgs?|labels?|files?|part|shard|of|x|y"
_ANY_SPLIT = "|".join(_SPLIT_OF)
_JOINED = re.compile(rf"({_FILLER})?({_ANY_SPLIT})({_ANY_SPLIT})?({_FILLER})?")
_WORD = re.compile(r"(?i:t10k|h[eo]ld[-_ ]?out(?![a-z]))|[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+")
_chosen: ContextVar[tuple[Mapping[str, str] | None, set[str]]] = ContextVar("splits")


class Sign(IntEnum):
    """How clearly a name is that of a split."""

    AMONG_WORDS = 0  # wiki.valid, but also nuclear_test_ban
    WITH_FILLER = 1  # valset, Train_Images, val2017
    ALONE = 2  # val
    CHOSEN = 3  # by the option `splits`


@dataclass(frozen=True)
class Named:
    """A name that speaks of a split. `rest` holds its other words.

    It is `doubtful` if it could be read another way, as trainval can.
    """

    split: str
    sign: Sign
    rest: tuple[str, ...] = ()
    doubtful: bool = False

    @property
    def subject(self) -> tuple[str, ...]:
        return _subject(self.rest)


@contextmanager
def choosing_splits(option: str | None) -> Iterator[None]:
    """Data that is read in here follows the option `splits`, such as `extra:validation`."""
    chosen, used = _parse(option), set[str]()
    token = _chosen.set((chosen, used))
    try:
        yield
    finally:
        _chosen.reset(token)
    if unused := sorted(set(chosen or ()) - used):
        raise InputError(
            f"`splits` names {unused[0]!r}, but no folder, file or array that could be a split is "
            "called so. Check the spelling."
        )


def named(name: str) -> Named | None:
    """What a name says when taken alone, or None if no word of it is a split's."""
    chosen, used = _chosen.get(({}, set()))
    if chosen is None:
        return None
    parts = words(name)
    if keys := [key for key in chosen if _has_run(parts, words(key))]:
        used.update(keys)
        key = max(keys, key=len)
        rest = tuple(x for x in parts if x not in words(key) and x not in _SPLIT_OF)
        return Named(chosen[key], Sign.CHOSEN, rest)
    splits = {_SPLIT_OF[word] for word in parts if word in _SPLIT_OF}
    if not splits:
        return None
    rest = tuple(word for word in parts if word not in _SPLIT_OF)
    sign = Sign.AMONG_WORDS if _subject(rest) or len(splits) > 1 else Sign.WITH_FILLER
    # COCO calls one of its test splits `test-dev`.
    split = next(x for x in ("train", "test", "validation") if x in splits)
    return Named(split, Sign.ALONE if name.lower() in _SPLIT_OF else sign, rest, len(splits) > 1)


def split_in(name: str) -> str | None:
    """The split of a name that cannot be a class's or a document's, so that any word counts."""
    return found.split if (found := named(name)) else None


def splits_of(paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], Named]:
    """Those paths that are in a split, where names could also be those of classes or documents.

    The clearest name on a path decides, and of equals the outermost. A split's word among other
    words counts only where the other paths bear it out.
    """
    paths = list(paths)
    names = {name: named(name) for path in paths for name in path}
    for name in set.intersection(*map(set, paths)) if paths else ():
        if (each := names[name]) and each.sign < Sign.ALONE:  # It sets no path apart.
            names[name] = None
    marked = {name: each for name, each in names.items() if each}
    uses: dict[tuple[str, ...], set[str | None]] = {}
    for name, each in names.items():
        uses.setdefault(each.subject if each else _subject(words(name)), set()).add(
            each.split if each else None
        )
    # A name with spaces is a title, such as "freight train", unless it has a counterpart.
    sure = {name for name, x in marked.items() if x.sign or len(uses[x.subject]) > 1}
    likely = {name: x for name, x in marked.items() if name in sure or " " not in name}
    trains = {name for name, x in likely.items() if x.split == "train"}
    if not trains or (len({x.split for x in likely.values()}) == 1):
        likely = {name: x for name, x in likely.items() if name in sure}
    elif not trains & sure and not all(likely.keys() & path for path in paths):
        likely = {
            name: x if name in sure else replace(x, doubtful=True) for name, x in likely.items()
        }
    on_path = {path: [likely[name] for name in path if name in likely] for path in paths}
    return {path: max(found, key=lambda x: x.sign) for path, found in on_path.items() if found}


def clearest(names: Mapping[str, Named], split: str) -> list[str]:
    """Those that name `split` most clearly. Of test splits, which decide nothing, only one."""
    best = max((x.sign for x in names.values() if x.split == split), default=None)
    found = [name for name, x in names.items() if (x.split, x.sign) == (split, best)]
    found.sort(key=lambda name: [x not in words(name) for x in SPLIT_NAMES[split]])
    return found[:1] if split == "test" else found


def one_for_each_split(names: Mapping[str, Named], place: object) -> dict[str, str]:
    """The name to read for each split that has any."""
    found = {split: clearest(names, split) for split in SPLIT_NAMES}
    for split, each in found.items():
        if len(each) > 1:
            raise InputError(
                f"Both {each[0]!r} and {each[1]!r} in {place} could be the {split} split. "
                f"Keep one, or leave one out with {option_for('NAME', SKIP)}."
            )
    return {split: each[0] for split, each in found.items() if each}


def option_for(name: str, split: str) -> str:
    """What to type to put `name` into a split."""
    return f"--set splits={'_'.join(words(name)) if re.search('[ ,]', name) else name}:{split}"


def words(name: str) -> list[str]:
    """The words of a name such as x_train, valImages or testset2017, in lower case."""
    found: list[str] = []
    for word in _WORD.findall(composed(name)):
        word = re.sub("[-_ ]", "", word.lower())
        found += filter(None, joined.groups()) if (joined := _JOINED.fullmatch(word)) else [word]
    return found


def _subject(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for word in parts if not re.fullmatch(rf"{_FILLER}|\d+", word))


def _has_run(parts: list[str], run: list[str]) -> bool:
    return any(parts[start : start + len(run)] == run for start in range(len(parts)))


def _parse(option: str | None) -> dict[str, str] | None:
    if option == IGNORE_NAMES:
        return None
    chosen = {}
    for pair in str(option).split(",") if option else ():
        name, _, role = (part.strip() for part in pair.rpartition(":"))
        if not words(name) or role.lower() not in (*_SPLIT_OF, SKIP):
            raise InputError(
                f"splits is {option!r}. Give {IGNORE_NAMES}, or pairs such as "
                f"extra:validation,old:{SKIP} that end in train, validation, test or {SKIP}."
            )
        chosen[name] = _SPLIT_OF.get(role.lower(), SKIP)
    return chosen
