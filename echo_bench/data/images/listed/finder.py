"""Finds the image that a name stands for, wherever below a folder it is."""

from pathlib import Path, PurePosixPath

from echo_bench.data.images.folders import IMAGE_SUFFIXES
from echo_bench.data.listing import walk
from echo_bench.data.split_names import split_in
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy


class ImageFinder:
    """The images below `root`. A name may lack its extension, or have another machine's folders."""

    def __init__(self, root: Path) -> None:
        self.paths = [Path(x) for name, x in walk(root) if name.lower().endswith(IMAGE_SUFFIXES)]
        self._root, self._by_stem = root, dict[str, list[Path]]()
        for path in self.paths:
            self._by_stem.setdefault(tidy(path.stem), []).append(path)

    def has(self, name: str) -> bool:
        return _stem(_posix(name)) in self._by_stem

    def find(self, name: str, source: Path, split: str) -> Path | None:
        """The image that the file `source` calls `name`.

        Of several, it is the one that fits most of the name, then one in a folder of `split`, and
        then the nearest to `source`.
        """
        wanted = _posix(name)
        found = self._by_stem.get(_stem(wanted), [])
        if len(found) < 2:
            return next(iter(found), None)

        def fit(path: Path) -> tuple[int, ...]:
            folders = path.relative_to(self._root).parent.parts
            splits = set(filter(None, map(split_in, folders)))
            return (
                _in_common(tuple(map(tidy, folders))[::-1], wanted.parent.parts[::-1]),
                (split in splits) - bool(splits - {split}),
                _in_common(path.parts, source.parts),
                path.parent == source.parent,
                path.suffix.lower() == wanted.suffix.lower(),
            )

        best, second, *_ = sorted(found, key=fit, reverse=True)
        if fit(best) == fit(second):
            raise InputError(
                f"{name} in {source} could be {best} or {second}. Give its folder and extension "
                "too, or move one away."
            )
        return best


def file_status(path: Path) -> tuple[str, int, float]:
    try:
        status = path.stat()
    except (OSError, ValueError):  # Reading it names the file and the cause.
        return str(path), 0, 0
    return str(path), status.st_size, status.st_mtime


def _posix(name: str) -> PurePosixPath:
    return PurePosixPath(tidy(name).replace("\\", "/"))


def _stem(name: PurePosixPath) -> str:
    return name.stem if name.suffix.lower() in IMAGE_SUFFIXES else name.name


def _in_common(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
